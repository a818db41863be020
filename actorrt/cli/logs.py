"""`actorrt logs`."""

import asyncio
import re
import sys
import time
from collections.abc import Sequence

import click

from actorrt.catalog.finding import find_run
from actorrt.cli.flags import storage_option
from actorrt.cli.log_sources import LogFilter, RunLogs, Source, actor_sources
from actorrt.cli.survey import (
    Found,
    NoCluster,
    actors_called,
    any_cluster_option,
    find_clusters,
    list_actors,
    several_clusters,
    surveying,
)
from actorrt.errors import ActorrtError
from actorrt.gang.stack_text import name_ranks
from actorrt.runs.formatting.text import printable
from actorrt.runs.logs import LogPart
from actorrt.storage.log_files import OLD_PARTS_MAX, PART_BYTES_MAX
from actorrt.storage.run_folder import RunFolderError

_READ_BYTES = 1 << 20
_KEPT_BYTES_MAX = (OLD_PARTS_MAX + 2) * PART_BYTES_MAX  # More than this in one turn is a flood.
_POLL_S = 0.2
_COLOUR = re.compile(r"(\x1b\[[0-9;]*m|\t)")


@click.command()
@click.argument("target", metavar="RUN|ACTOR")
@click.option("--trial", type=click.IntRange(0), metavar="N", help="Show only this trial of a sweep.")
@click.option(
    "--rank", type=click.IntRange(0), metavar="N", help="Show only this rank, or this replica of a job."
)
@click.option(
    "--group", type=click.IntRange(0), metavar="N", help="Show only this replica group of a training run."
)
@click.option("--role", metavar="NAME", help="Show only this role of a job.")
@click.option(
    "-n", "--tail", type=click.IntRange(0), metavar="LINES", help="Show only the last lines of each log."
)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until Ctrl-C or the actor's end.")
@storage_option
@any_cluster_option
def logs(
    target: str,
    trial: int | None,
    rank: int | None,
    group: int | None,
    role: str | None,
    tail: int | None,
    follow: bool,
    storage: str | None,
    address: str,
) -> None:
    """Show what a run's trials or ranks, an actor, or a task's workers printed.

    RUN is a run's name, folder or URL, and needs no cluster. ACTOR is the name, id or class of an actor or a
    group, or the name of a task's function. If a run and an actor share a name, the run is shown.

    A log has the stdout and stderr of every attempt. A task's log is its worker's, so it includes the other
    tasks that the worker ran.

    \b
    Examples:
      actorrt logs lr-search --trial 17
      actorrt logs resnet --rank 0 --tail 20 --follow
      actorrt logs parameter-server --address 10.0.0.1:7411
    """
    wanted = LogFilter(trial, group, role, rank)
    try:
        run = find_run(target, storage)
    except ActorrtError as error:
        if storage or wanted != LogFilter(rank=rank) or isinstance(error, RunFolderError):
            raise
        asyncio.run(_show_actors(target, rank, address, tail, follow, error))
    else:
        asyncio.run(_show_run(run, wanted, tail, follow))


async def _show_run(run: str, wanted: LogFilter, tail: int | None, follow: bool) -> None:
    run_logs = RunLogs(run, wanted)
    if not (sources := run_logs.sources()):
        if not follow:
            raise ActorrtError(run_logs.explain_absence())
        click.echo(f"{run_logs.explain_absence()} Waiting.", err=True)
    screen = _Screen(tail, follow, titled=follow and wanted.trial is None and wanted.rank is None)
    try:
        await screen.show(sources)
        while follow:
            await screen.rest()
            await screen.show(run_logs.sources())
    finally:
        screen.finish()


async def _show_actors(
    target: str, rank: int | None, address: str, tail: int | None, follow: bool, no_run: Exception
) -> None:
    screen = _Screen(tail, follow, titled=False)
    try:
        async with surveying(find_clusters(address)) as survey:
            if not (chosen := actors_called(target, workers := await survey.workers())):
                raise ActorrtError(f"{no_run}\nNo such actor has a log either. {list_actors(workers)}")
            if len(clusters := dict.fromkeys(worker.cluster for worker in chosen)) > 1:
                raise several_clusters(f"Several clusters have a {target!r}.", clusters)
            if rank is not None:
                chosen = _of_rank(chosen, rank, target)
            if (gang := (info := chosen[-1].info)["gang"]) is not None:
                run, _, key = gang.rsplit("/", 2)
                await _show_run(run, LogFilter(rank=info["rank"], key=int(key)), tail, follow)
                return
            ids = {worker.info["id"] for worker in chosen}
            while True:
                await screen.show(actor_sources(survey, [it for it in workers if it.info["id"] in ids]))
                if not (follow and ids & survey.actor_ids):
                    break
                await screen.rest()
                workers = await survey.workers()
    except NoCluster as error:
        raise ActorrtError(f"{no_run}\nFor an actor's log, its cluster must be up. {error}") from None
    finally:
        screen.finish()
    if follow or screen.is_blank:
        click.echo("It has ended." if follow else "It has printed nothing.", err=True)


def _of_rank(workers: Sequence[Found], rank: int, target: str) -> list[Found]:
    if not (members := [worker for worker in workers if worker.info["group"]]):
        raise ActorrtError(f"{target!r} is neither a run nor a group, so --rank does not apply.")
    if chosen := [member for member in members if member.info["rank"] == rank]:
        return chosen
    known = name_ranks({member.info["rank"] for member in members})
    raise ActorrtError(f"There is no log of rank {rank} of {target!r}. There are logs of {known}.")


class _Screen:
    """Prints logs. Where there are several, each line begins with whose it is."""

    def __init__(self, tail: int | None, follow: bool, *, titled: bool) -> None:
        self.is_blank = tail != 0
        self._tail, self._follows, self._titled = tail, follow, titled
        self._is_terminal = sys.stdout.isatty()
        self._ends: dict[str, int] = {}
        self._unfinished: dict[str, str] = {}  # The start of a line, by title.
        self._rested_s, self._is_behind = time.monotonic(), False

    async def show(self, sources: Sequence[Source]) -> None:
        """Print what is new in these logs."""
        self._titled |= len({source.title for source in sources}) > 1
        tail, self._tail = self._tail, None  # A log that appears later is new as a whole.
        for source in sources:
            if tail is not None:
                text, self._ends[source.key], _ = await _last_lines(source, tail)
                self._write(source.title, text)
            else:
                await self._catch_up(source)
            if not self._follows:
                self.finish()

    async def rest(self) -> None:
        """Wait before the next look, for longer if there is much to look through, as in a large sweep."""
        await asyncio.sleep(0 if self._is_behind else max(_POLL_S, time.monotonic() - self._rested_s))
        self._rested_s, self._is_behind = time.monotonic(), False

    def finish(self) -> None:
        while self._unfinished:
            title, line = self._unfinished.popitem()
            self._write(title, line + "\n")

    async def _catch_up(self, source: Source) -> None:
        read_chars = 0
        while (part := await source.read(self._ends.get(source.key, 0), _READ_BYTES)).text:
            if part.skipped:
                click.echo(f"Older output of {printable(source.title)} was rotated away.", err=True)
            self._ends[source.key] = part.end
            self._write(source.title, part.text)
            await asyncio.sleep(0)  # For Ctrl-C.
            if (read_chars := read_chars + len(part.text)) > _KEPT_BYTES_MAX:
                self._is_behind = True
                return

    def _write(self, title: str, text: str) -> None:
        self.is_blank &= not text
        if self._titled or self._is_terminal:
            *lines, rest = (self._unfinished.pop(title, "") + text).split("\n")
            if len(rest) > _READ_BYTES:
                lines.append(rest)
            elif rest:
                self._unfinished[title] = rest
            prefix = f"({printable(title)}) " * self._titled
            text = "".join(f"{prefix}{_tamed(line) if self._is_terminal else line}\n" for line in lines)
        sys.stdout.buffer.write(text.encode())
        sys.stdout.buffer.flush()


async def _last_lines(source: Source, count: int) -> LogPart:
    bytes_max = 1 << 14
    while True:
        part = await source.read(None, bytes_max)
        lines = re.findall(r"[^\n]*\n|[^\n]+", part.text)
        if len(lines) > count or not part.skipped or bytes_max > _KEPT_BYTES_MAX:
            return part._replace(text="".join(lines[max(len(lines) - count, 0) :]))
        bytes_max *= 8


def _tamed(line: str) -> str:
    """A progress bar's last state, in its colours. Nothing else in a log may steer the terminal."""
    pieces = _COLOUR.split(line.rstrip("\r").rpartition("\r")[2])
    shown = "".join(piece if index % 2 else printable(piece) for index, piece in enumerate(pieces))
    return shown + "\x1b[0m" * ("\x1b" in shown)
