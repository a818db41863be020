"""The logs that `actorrt logs` is asked for: in a run's folder, or on actors' nodes."""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from actorrt.cli.survey import Found, Survey
from actorrt.errors import ActorrtError
from actorrt.runs.formatting.text import printable
from actorrt.runs.logs import LogPart, log_names, rank_of, read_log
from actorrt.storage.files import is_url
from actorrt.storage.run_folder import names_in, read_description
from actorrt.wire import messages as m


class Source(NamedTuple):
    key: str
    title: str
    read: Callable[[int | None, int], Awaitable[LogPart]]  # Takes the start, and the most bytes.


class LogFilter(NamedTuple):
    trial: int | None = None
    group: int | None = None
    role: str | None = None
    rank: int | None = None
    key: int | None = None  # The number of the folder, whatever the kind of run.


class RunLogs:
    def __init__(self, run: str, wanted: LogFilter) -> None:
        if (description := read_description(run)) is None:
            raise ActorrtError(
                f"The run's folder, {printable(run)}, is not on this host. Run this where it is."
            )
        self._run, self._wanted = run, wanted
        self._kind, settings = description
        if self._kind == "map":
            raise ActorrtError("A map keeps no logs, since its tasks' output goes to its caller.")
        self._replicas: list[tuple[str, int]] = settings.get("replicas", [])
        self._parent = f"{run}/{'trials' if self._kind == 'sweep' else 'groups'}"
        own = {"sweep": "trial", "job": "role"}.get(self._kind, "group")
        for flag in {"trial", "group", "role"} - {own}:
            if getattr(wanted, flag) is not None:
                raise ActorrtError(
                    f"This is a {self._kind}, so --{flag} does not apply. Use --{own} or --rank."
                )
        roles = sorted({role for role, _ in self._replicas})
        if wanted.role not in (None, *roles):
            raise ActorrtError(f"This job has no role {wanted.role!r}. It has {', '.join(map(repr, roles))}.")

    def sources(self, wanted: LogFilter | None = None) -> list[Source]:
        wanted = wanted or self._wanted
        sources = []
        for key in sorted((name for name in names_in(self._parent) if name.isdecimal()), key=int):
            if {wanted.trial, wanted.group, wanted.key} <= {None, int(key)}:
                folder = f"{self._parent}/{key}"
                for name in (names := log_names(folder)):
                    role, rank = self._replicas[int(key)] if self._replicas else (None, rank_of(name))
                    asked = rank if wanted.key is None else rank_of(name)
                    if wanted.role in (None, role) and wanted.rank in (None, asked):
                        title = f"{role} {rank}" if role else self._title(key, rank, len(names))
                        sources.append(
                            Source(f"{key}/{name}", title, functools.partial(_read_file, folder, name))
                        )
        return sources

    def explain_absence(self) -> str:
        if titles := [source.title for source in self.sources(LogFilter())]:
            listed = ", ".join(titles if len(titles) <= 6 else [*titles[:3], "...", titles[-1]])
            text = f"There is no such log: only what has printed has one. There are logs of {listed}."
        else:
            text = f"Nothing in {self._run} has printed anything."
        where = "On remote storage" if is_url(self._run) else "From a node that does not share that folder"
        return printable(f"{text} {where}, a log arrives when its attempt ends.")

    def _title(self, key: str, rank: int, log_count: int) -> str:
        if self._kind == "sweep":
            return f"trial {key}" + f" rank {rank}" * (rank > 0 or log_count > 1)
        return f"group {key} " * (int(key) > 0) + f"rank {rank}"


async def _read_file(folder: str, name: str, start: int | None, bytes_max: int) -> LogPart:
    return read_log(folder, name, start=start, bytes_max=bytes_max)


def actor_sources(survey: Survey, workers: Sequence[Found]) -> list[Source]:
    """An actor that has moved has a log on each of its nodes."""

    async def read(worker: Found, start: int | None, bytes_max: int) -> LogPart:
        question = m.ReadLog(worker.info["id"], start, bytes_max)
        fields = await survey.ask(worker.node_id, worker.node_address, question)
        return LogPart(*fields) if fields else LogPart("", start or 0, False)

    return [Source(f"{it.node_id}/{it.info['id']}", it.title, functools.partial(read, it)) for it in workers]
