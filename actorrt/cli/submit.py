"""`actorrt submit`. The jobs' code is imported only when it runs, so that other commands start quickly."""

import asyncio
import contextlib
import os
import signal
import sys
from typing import TYPE_CHECKING, Any

import click

from actorrt.cli.flags import Seconds, engine_options
from actorrt.cli.private_options import parse_privately

if TYPE_CHECKING:
    from actorrt.jobs import Application


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False))
@engine_options
@click.option("--address", metavar="HOST:PORT", help="Run on this cluster, or `auto`. Default: this machine.")
@click.option("--storage", metavar="FOLDER", help="Where the job's journal and logs are kept.")
@click.option(
    "--grace", type=Seconds(0), help="Seconds that a replica has to exit after SIGTERM. Default: 30."
)
@click.option("--dry-run", is_flag=True, help="Show what would be run or submitted, and stop.")
def submit(
    file: str, engine: str | None, options: tuple[str, ...], address: str | None, dry_run: bool, **given: Any
) -> None:
    """Run the application in a YAML or JSON file, and show its output.

    The exit status is 0 if the job succeeds, and 1 if it fails. Ctrl-C stops the job.

    \b
    Example:
      actorrt submit job.yaml --engine slurm -o partition=gpu

    \b
    Example of a FILE:
      name: digits
      roles:
        - name: trainer
          entrypoint: train.py
          args: [--epochs, 3, --shard, "${replica_id}"]
          num_replicas: 2
          max_retries: 1
          container:
            image: .
            resources: {cpu: 1, gpu: 0, memMB: 512}
    """
    parsed = parse_privately(options)

    from actorrt.jobs.application import read_application
    from actorrt.jobs.submitting import describe
    from actorrt.storage.run_folder import locate

    app, engine = read_application(file), engine or "local"
    if address and engine != "local":
        raise click.UsageError(
            f"With --engine {engine} the job has a cluster of its own. Leave --address out."
        )
    given["storage"] = given["storage"] and locate(given["storage"])
    os.chdir(os.path.dirname(file) or ".")  # Images are relative to the file.
    keywords = {name: value for name, value in given.items() if value is not None}
    keywords["options"] = parsed
    if dry_run:
        click.echo(describe(app, engine, **keywords))
    else:
        sys.exit(asyncio.run(_run(app, engine, address, keywords)))


async def _run(app: "Application", engine: str, address: str | None, keywords: dict[str, Any]) -> int:
    """The exit status."""
    from actorrt import jobs
    from actorrt.actors.client.lifecycle import init
    from actorrt.runs.formatting.text import tell

    loop, code = asyncio.get_running_loop(), 1

    def on_signal(number: signal.Signals) -> None:
        nonlocal code
        if code == 1:  # Only the first counts, as engines send SIGTERM twice.
            hurry = "kills it at once" if engine == "local" else "stops waiting for that"
            tell(f"Cancelling the job. Ctrl-C {hurry}.")
            code = 128 + number
            job._ask_to_stop("interrupted", f"Its caller got {number.name}.")
            loop.remove_signal_handler(signal.SIGINT)
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # Local replicas die with their submitter.

    async with init(address) if address else contextlib.nullcontext():
        job = await jobs.submit(app, engine, progress=True, **keywords)
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, on_signal, number)
        status = await job.wait()
    tell(f"Job {job.id}: {status.state}. {status.message}".rstrip())
    return 0 if status.state == "SUCCEEDED" else code
