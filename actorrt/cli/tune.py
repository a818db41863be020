"""`actorrt tune`. The sweep's code is imported only when it runs, so that other commands start quickly."""

import asyncio
import contextlib
import os
import re
import shlex
import sys
import warnings
from typing import TYPE_CHECKING, Any

import click

from actorrt._util.startup import lasting_imports
from actorrt.runs.formatting.text import in_shell, write_line

if TYPE_CHECKING:
    from actorrt.tune import Results, Trial
    from actorrt.tune.files.sweep_file import SweepFile

_COMMANDS_MAX = 10


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@click.option(
    "--name", help="The run's name. Use the same name to resume. Default: FILE's `name`, or a new name."
)
@click.option("--storage", metavar="FOLDER", help="Where runs are kept. Overrides FILE's `storage`.")
@click.option(
    "--num-samples", type=click.IntRange(-1), help="The number of trials, or -1 for no limit. Overrides FILE."
)
@click.option("--num-cpus", type=click.FloatRange(0), help="CPUs for each trial. Overrides FILE.")
@click.option("--num-gpus", type=click.FloatRange(0), help="GPUs for each trial. Overrides FILE.")
@click.option(
    "--detached", is_flag=True, help="Keep the sweep running on the cluster if this command is killed."
)
@click.option("--retry-errored", is_flag=True, help="On resuming, run the failed trials again.")
@click.option(
    "--resume",
    type=click.Choice(["changed", "restart"]),
    help="`changed` resumes even if the inputs have changed. `restart` renames the old run first.",
)
@click.option("--address", metavar="HOST:PORT", help="A cluster's head, or `auto`. Default: this machine.")
@click.option("--check", is_flag=True, help="Show how the file is read, and run nothing.")
def tune(
    file: str, address: str | None, check: bool, retry_errored: bool, detached: bool, **given: Any
) -> None:
    """Sweep the command in FILE, which needs no change to its code.

    Each trial gets its parameters as flags, and its metrics are read from its output.
    FILE may also be a W&B sweep file.

    The last line of output is the best trial's command, with a new ${trial_id} and ${trial_dir} so that
    running it overwrites nothing. With several objectives, up to ten commands of the Pareto front are
    printed. The exit code is 1 if the sweep fails or no trial qualifies as the best.

    \b
    Example:
      actorrt tune sweep.yaml --name lr --num-samples 100

    \b
    Example of a FILE:
      command: python train.py --epochs 27
      space:
        lr: {loguniform: [1e-4, 1]}
        width: {choice: [16, 64]}
      pattern: 'loss=(\\S+)'
      metric: loss
      mode: min
      num_samples: 50
      scheduler: {ASHA: {max_t: 27}}
    """
    with lasting_imports():
        from actorrt.display.progress import ResumeCommand, resume_command
        from actorrt.storage.run_folder import locate
        from actorrt.tune.errors import GaveUp, TuneError
        from actorrt.tune.files.sweep_file import enter_sweep_file

    given["storage"] = given["storage"] and locate(given["storage"])  # Before it moves to the file's folder.
    given = {key: value for key, value in given.items() if value is not None}
    folder = os.getcwd()
    sweep = enter_sweep_file(file)
    sweep.settings.update(given)
    if retry_errored:
        sweep.settings["retry_errored"] = True
    if detached:
        sweep.settings["detached"] = True
    if sweep.callbacks is not None:
        from actorrt import integrations
        from actorrt.tune.files.search_options import read_callbacks

        trackers = {name: getattr(integrations, name) for name in integrations.__all__}
        sweep.settings["callbacks"] = read_callbacks(sweep.callbacks, trackers)
    if check:
        return _show(sweep)
    if "name" not in sweep.settings and sweep.settings.get("resume") != "must":
        from actorrt.runs.arguments import new_name

        given["name"] = sweep.settings["name"] = new_name(os.path.basename(file).partition(".")[0])
    vars(warnings)["formatwarning"] = lambda message, *_, **__: f"Warning: {message}\n"
    again = ["actorrt", "tune", file, *["--detached"] * detached]
    for key, value in {**given, "resume": None, "address": address}.items():
        again += [] if value is None else [f"--{key.replace('_', '-')}", str(value)]
    resume_command.set(ResumeCommand(command := shlex.join(again), folder, "--retry-errored"))
    try:
        results = asyncio.run(_run(sweep, address))
    except TuneError as error:
        if 'resume="restart"' in str(error):
            raise TuneError(re.sub(r'resume="(\w+)"', r"--resume \1", str(error))) from None
        if not isinstance(error, GaveUp):
            raise
        why = str(error).partition("\n")[0]  # The failure itself was shown when it came.
        raise TuneError(f"{why} To go on after a fix: {command} --retry-errored") from None
    return _conclude(sweep, results)


async def _run(sweep: "SweepFile", address: str | None) -> "Results":
    from actorrt.actors.client.lifecycle import init
    from actorrt.actors.scripts import import_root
    from actorrt.tune import run

    if script := sweep.command.script:
        # Templates take this path, and so never preload a module that the script's own files shadow.
        sys.path[: 0 if sys.flags.safe_path else 1] = [import_root(script)]
    async with contextlib.nullcontext() if address is None else init(address):
        return await run(sweep.command, sweep.space, **sweep.settings)


def _conclude(sweep: "SweepFile", results: "Results") -> None:
    from actorrt.tune import TuneError
    from actorrt.tune.results import winners

    if results and len(results.errors) == len(results):
        raise TuneError(f"Every trial failed. Their logs are in {results.path}.")
    if isinstance(sweep.settings.get("mode"), list):
        for trial in winners(results)[:_COMMANDS_MAX]:
            write_line(sys.stdout, f"On the front, trial {trial.id}: {_rerun(sweep, results, trial)}")
    elif "mode" in sweep.settings:
        write_line(sys.stdout, f"Best command: {_rerun(sweep, results, results.best)}")


def _rerun(sweep: "SweepFile", results: "Results", trial: "Trial") -> str:
    """A trial's command, with an id and a folder that no trial has, so that it overwrites nothing."""
    from actorrt.storage.files import is_url
    from actorrt.tune.files.command_line import placeholders

    line, run = sweep.command.line, str(results.path)
    unused_id = "9" * max(5, len(str(len(results))) + 1)  # A script may read it as a number.
    folder = ""
    if any("trial_dir" in placeholders(text) for text in (*line.words, *line.env.values())):
        folder = os.path.abspath(f"{os.path.basename(run)}-rerun") if is_url(run) else f"{run}/rerun"
        os.makedirs(folder, exist_ok=True)
    words, env = line.fill(trial.config, unused_id, folder)
    return in_shell(words, {**sweep.env, **env})


def _show(sweep: "SweepFile") -> None:
    line = sweep.command.line
    click.echo(f"command: {line.words} ({'warm' if sweep.command.script else 'cold'} starts)")
    click.echo(f"pass_as: {line.pass_as}")
    shown = {"env": {**sweep.env, **line.env}, "pattern": sweep.command.patterns}
    shown |= {f"when_false.{name}": words for name, words in line.when_false.items()}
    shown |= {f"space.{name}": value for name, value in sweep.space.items()}
    for name, value in {**shown, **dict(sorted(sweep.settings.items()))}.items():
        if name in ("scheduler", "searcher"):
            public = {key: it for key, it in vars(value).items() if not key.startswith("_")}
            click.echo(f"{name}: {type(value).__name__} {public or ''}".rstrip())
        elif name == "callbacks":
            click.echo(f"{name}: {', '.join(type(it).__name__ for it in value)}")
        else:
            click.echo(f"{name}: {value!r}")
