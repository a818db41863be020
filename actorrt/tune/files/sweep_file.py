"""Reading a sweep file into the arguments of `tune.run`. docs/guides/sweep-files.md describes the format."""

import os
import re
import shlex
import shutil
from collections.abc import Callable
from typing import Any, NamedTuple

from actorrt._util.config_file import Entry, FileKind, read_yaml, suggest
from actorrt.actors.client.spawning import options
from actorrt.runs.arguments import seconds
from actorrt.tune.errors import TuneError
from actorrt.tune.files.boolean_flags import find_boolean_flag
from actorrt.tune.files.command import Command
from actorrt.tune.files.command_line import (
    FLAG_STYLES,
    PASS_AS,
    TRIAL_PLACEHOLDERS,
    CommandLine,
    PassAs,
    flag_of,
    placeholders,
)
from actorrt.tune.files.entries import boolean, one_of, whole
from actorrt.tune.files.search_options import (
    leaf_values,
    read_scheduler,
    read_searcher,
    read_space,
    read_stop,
)
from actorrt.tune.files.wandb import reading as wandb
from actorrt.tune.files.wandb.command import WandbCommand
from actorrt.tune.schedulers import HyperBand

_KIND = FileKind("A sweep file", "`command` and `space`", TuneError)
_SHELL_WORDS = re.compile(r"\|\|?|&&?|;|<|[12&]?>.*")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")


class SweepFile(NamedTuple):
    command: Command
    space: dict[str, Any]
    settings: dict[str, Any]  # Keywords of `tune.run`.
    env: dict[str, str]  # The variables that are the same for every trial.
    callbacks: Entry | None  # For `read_callbacks`. Making a tracker may write files.


class WrittenSweep(NamedTuple):
    command_entry: Entry
    line: CommandLine
    patterns: list[str]
    space: dict[str, Any]
    settings: dict[str, Any]
    env: dict[str, str]
    callbacks: Entry | None


def _num_samples(entry: Entry) -> int:
    return -1 if entry.number() == -1 else whole(1)(entry)


def _one_or_several(read: Callable[[Entry], str]) -> Callable[[Entry], str | list[str]]:
    return lambda entry: [read(item) for item in entry.items()] if entry.is_list else read(entry)


def _constraints(entry: Entry) -> dict[str, tuple[float | None, ...]]:
    bounds = {}
    for name, field in entry.fields().items():
        bounds[name] = tuple(item.number() for item in field.items())
        if len(bounds[name]) != 2 or not all(isinstance(it, int | float | None) for it in bounds[name]):
            raise field.error(f"{name} needs a lower and an upper bound, as in [0, 5] or [null, 5].")
    return bounds


def _seconds(entry: Entry) -> float | None:
    return seconds(entry.name, entry.number())


def _request(entry: Entry) -> Any:
    value: Any
    if entry.name == "label_selector":
        value = {name: field.text() for name, field in entry.fields().items()}
    elif entry.name == "resources":
        value = {name: field.number() for name, field in entry.fields().items()}
    else:
        value = entry.number()
    options(**{entry.name: value})
    return value


_SETTINGS: dict[str, Callable[[Entry], Any]] = {
    "metric": _one_or_several(Entry.text),
    "mode": _one_or_several(one_of("min", "max")),
    "constraints": _constraints,
    "num_samples": _num_samples,
    "scheduler": read_scheduler,
    "searcher": read_searcher,
    "stop": read_stop,
    "seed": whole(float("-inf")),
    "max_concurrent": whole(1),
    "max_failures": whole(-1),
    "trial_timeout": _seconds,
    "time_budget": _seconds,
    "retry_errored": boolean,
    "fail_fast": boolean,
    "detached": boolean,
    "name": Entry.text,
    "storage": Entry.text,
    "resume": one_of("auto", "never", "must", "changed", "restart"),
    **dict.fromkeys(("num_cpus", "num_gpus", "resources", "label_selector"), _request),
}
_KEYS = ("command", "space", "pass_as", "when_false", "env", "pattern", "callbacks", *_SETTINGS)
# Ours that may be added to a W&B file, since it has no key for them.
_ADDED_TO_WANDB = [
    key
    for key in ("env", "pattern", "callbacks", *_SETTINGS)
    if key not in (*wandb.KEYS, "mode", "num_samples", "scheduler", "searcher")
]


def enter_sweep_file(path: str) -> SweepFile:
    """Read a sweep file, and move to its folder, where its paths are resolved and its commands run."""
    written = read_sweep_file(path)
    os.chdir(os.path.dirname(path) or ".")
    os.environ.update(written.env)  # Before the program is looked for on PATH, and any template starts.
    scheduler = written.settings.get("scheduler")
    pauses = isinstance(scheduler, HyperBand) or getattr(scheduler, "promote", False)
    kind = WandbCommand if written.line.pass_as == "macros" else Command
    command = kind(written.line, _metrics(written.settings), written.patterns, pauses)
    _check_program(written.command_entry, command)
    command.line = _with_false_flags(written)
    command.fixed_variables = list(written.env)
    return SweepFile(command, written.space, written.settings, written.env, written.callbacks)


def read_sweep_file(path: str) -> WrittenSweep:
    """Read and check a sweep file. This changes nothing."""
    root = read_yaml(path, _KIND)
    _refuse_outer_key(root)
    if wandb.is_wandb_file(root):
        return _read_wandb_file(root)
    fields = root.given(_KEYS)
    for required in ("command", "space"):
        if required not in fields:
            raise root.error(f"a sweep file needs `{required}`. See `actorrt tune --help` for an example.")
    settings = _settings(fields)
    _check_objective(fields, settings)
    space = read_space(fields["space"])
    words = _words(fields["command"])
    _check_placeholders(fields["command"], words, space)
    fixed, varying = _variables(fields["env"], space) if "env" in fields else ({}, {})
    pass_as: Any = one_of(*PASS_AS)(fields["pass_as"]) if "pass_as" in fields else "flags"
    patterns = _patterns(fields["pattern"], _metrics(settings)) if "pattern" in fields else []
    when_false = _when_false(fields["when_false"], space, pass_as) if "when_false" in fields else {}
    line = CommandLine(words, varying, pass_as, when_false)
    return WrittenSweep(fields["command"], line, patterns, space, settings, fixed, fields.get("callbacks"))


def _refuse_outer_key(root: Entry) -> None:
    if len(fields := root.fields()) != 1:
        return
    [(key, field)] = fields.items()
    is_outer = key not in (*_KEYS, *wandb.KEYS) and field.is_mapping
    if is_outer and field.fields().keys() & {"command", "program", "parameters"}:
        raise field.error(f"a sweep's keys belong at the top. Remove {key!r}, and unindent what it holds.")


def _read_wandb_file(root: Entry) -> WrittenSweep:
    wandb.refuse_launch_keys(root)
    fields = root.given([*wandb.KEYS, *_ADDED_TO_WANDB])
    space, settings = wandb.read_search(root, fields)
    settings |= _settings({key: field for key, field in fields.items() if key in _ADDED_TO_WANDB})
    fixed, varying = _variables(fields["env"], space) if "env" in fields else ({}, {})
    patterns = _patterns(fields["pattern"], _metrics(settings)) if "pattern" in fields else []
    line, env = wandb.read_line(root, fields, varying), wandb.library_variables(fields, fixed)
    entry = fields.get("command") or fields["program"]
    return WrittenSweep(entry, line, patterns, space, settings, env, fields.get("callbacks"))


def _settings(fields: dict[str, Entry]) -> dict[str, Any]:
    settings = {}
    for name, field in fields.items():
        if name in _SETTINGS:
            with field.checking():
                settings[name] = _SETTINGS[name](field)
    return settings


def _metrics(settings: dict[str, Any]) -> list[str]:
    """What the command must report."""
    metric = settings.get("metric", [])
    return [*([metric] if isinstance(metric, str) else metric), *settings.get("constraints", ())]


def _when_false(entry: Entry, space: dict[str, Any], pass_as: PassAs) -> dict[str, list[str]]:
    if pass_as not in FLAG_STYLES:
        raise entry.error(f"when_false is for flags, and has no effect with `pass_as: {pass_as}`. Remove it.")
    words = {}
    for name, field in entry.fields(leaf_values(space)).items():
        with field.checking():
            words[name] = [] if field.is_null else shlex.split(field.text())
    return words


def _with_false_flags(written: WrittenSweep) -> CommandLine:
    """Find how to pass each flag that may be false. Leaving a flag out is wrong if it is on by default."""
    line = written.line
    if line.pass_as not in FLAG_STYLES:
        return line
    placed = {name for text in [*line.words, *line.env.values()] for name in placeholders(text)}
    when_false = dict(line.when_false)
    for name, values in leaf_values(written.space).items():
        if name in placed or name in when_false or not any(value is False for value in values):
            continue
        flag = flag_of(name)
        switch = find_boolean_flag(_python_arguments(line.words), flag)
        if switch.off is not None:
            when_false[name] = switch.off
        elif switch.is_declared or any(value is not False for value in values):
            raise written.command_entry.error(
                f"{name} can be false, but leaving out {flag} may not turn it off. "
                f"If the command takes a value, add {flag}=${{{name}}} to `command`. "
                f"If it has an opposite flag, write `when_false: {{{name}: --no-{name.lstrip('-')}}}`. "
                f"If it is off by default, write `when_false: {{{name}: ''}}`."
            )
    return line._replace(when_false=when_false)


def _python_arguments(words: list[str]) -> list[str] | None:
    """The command's words from the script or `-m` on, whichever interpreter or launcher runs it."""
    starts = (index for index, word in enumerate(words) if word.endswith(".py") or word == "-m")
    arguments = words[next(starts, len(words)) :]
    return None if arguments in ([], ["-m"]) else arguments


def _check_objective(fields: dict[str, Entry], settings: dict[str, Any]) -> None:
    if "mode" in fields and "metric" not in fields:
        raise fields["mode"].error("`mode` needs a `metric`: the name of what is to be optimised.")
    if "metric" in fields and "mode" not in fields:
        raise fields["metric"].error("`metric` needs a `mode`: min if lower is better, else max.")
    if "metric" in fields:
        metric, mode = settings["metric"], settings["mode"]
        if type(metric) is not type(mode) or (isinstance(metric, list) and not 0 < len(metric) == len(mode)):
            raise fields["mode"].error("each `metric` needs its own `mode`, as in [loss, f1] and [min, max].")
    for name in ("scheduler", "searcher"):
        if name in fields and settings[name]._compares_trials and "metric" not in fields:
            raise fields[name].error(f"this {name} compares trials, so it needs `metric` and `mode`.")


def _words(entry: Entry) -> list[str]:
    if entry.is_list:
        words = [item.text() for item in entry.items()]
    else:
        try:
            words = shlex.split(entry.text().replace("\\\n", " "))
            unquoted = shlex.split(entry.text(), posix=False)
        except ValueError as error:
            raise entry.error(f"the command cannot be split: {error}. Write it as a list of words.") from None
        if operator := next(filter(_SHELL_WORDS.fullmatch, unquoted), None):
            raise entry.error(f"no shell runs the command, so {operator!r} cannot work. Put it in a script.")
    if not words or not words[0]:
        raise entry.error("the command is empty.")
    if _ASSIGNMENT.match(words[0]):
        raise entry.error(f"no shell runs the command, so {words[0]!r} sets nothing. Put it under `env`.")
    if odd := next((word for word in words if word.startswith(("\u2013", "\u2014")) or "\xa0" in word), None):
        raise entry.error(f"{odd!r} holds a typographic dash or a no-break space. Retype it.")
    return words


def _check_program(entry: Entry, command: Command) -> None:
    program = (command.script or command.line.words)[0]
    if program == "-m" or placeholders(program):
        return
    if command.script and not os.path.isfile(program):
        raise entry.error(f"there is no script {program!r}. Paths are relative to {os.getcwd()}.")
    if not command.script and shutil.which(program) is None:
        advice = f"Make it executable, and write ./{program}." if os.path.isfile(program) else "Check PATH."
        raise entry.error(f"there is no program {program!r} to run. {advice}")


def _check_placeholders(entry: Entry, texts: list[str], space: dict[str, Any]) -> None:
    for name in dict.fromkeys(name for text in texts for name in placeholders(text)):
        if name in space:
            continue
        valid = [*space, *TRIAL_PLACEHOLDERS]
        if not any(name == known or name.startswith(f"{known}.") for known in valid):
            raise entry.error(
                f"${{{name}}} is not a parameter. {suggest(name, valid)} For the text, write $${{{name}}}."
            )


def _variables(entry: Entry, space: dict[str, Any]) -> tuple[dict[str, str], dict[str, str]]:
    """Split `env` into the variables that are the same for every trial, and those with placeholders."""
    fixed: dict[str, str] = {}
    varying: dict[str, str] = {}
    for name, field in entry.fields().items():
        text = field.text()
        with field.checking():
            options(env={name: text})
            os.fsencode(name + text)
        _check_placeholders(field, [text], space)
        (varying if "${" in text else fixed)[name] = text
    return fixed, varying


def _patterns(entry: Entry, metrics: list[str]) -> list[str]:
    patterns = []
    captured: set[str] = set()
    for item in entry.items() if entry.is_list else [entry]:
        try:
            pattern = re.compile(item.text().rstrip("\n"))
        except (re.error, OverflowError, RecursionError, ValueError) as error:
            raise item.error(f"the pattern is not a regular expression: {error}.") from None
        if not pattern.groupindex and pattern.groups != 1:
            raise item.error(r"a pattern needs one group, or named ones, as in 'loss=(?P<loss>\S+)'.")
        captured.update(pattern.groupindex or metrics[:1])
        patterns.append(pattern.pattern)
    for metric in metrics:
        if metric not in captured:
            advice = suggest(metric, sorted(captured))
            raise entry.error(f"no group of the pattern is named {metric!r}, the `metric`. {advice}")
    return patterns
