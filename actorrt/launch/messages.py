"""What an agent says of its launch: a line for each restart, and one short summary of a failure."""

import contextlib
import json
import os
import shlex
import time

from actorrt.actors.serialization.failures import unpack_exception
from actorrt.gang.stack_text import shorten
from actorrt.launch.controller import LaunchStatus
from actorrt.launch.settings import LaunchSettings, Notify
from actorrt.runs.records import failure_from

_WAITING_NOTICE_S = 3.0
_TRACEBACK_LINES_MAX = 15


class AgentMessages:
    """Tells the user of changes in the launch's status, and remembers it for a head that takes over."""

    def __init__(self, settings: LaunchSettings, notify: Notify) -> None:
        self.run: str | None = None
        self.call_id: str | None = None
        self.generation = -1
        self.failures = 0
        self.group_rank: int | None = None
        self._settings = settings
        self._notify = notify
        self._told: set[object] = set()
        self._joined_s: float | None = None

    def note(self, status: LaunchStatus, node_id: str) -> None:
        settings, self._joined_s = self._settings, self._joined_s or time.monotonic()
        is_first, known = self.run is None, self.generation
        self.run, self.call_id = status.run, status.call_id
        self.generation, self.failures = status.generation, status.failures
        last = status.attempts[-1] if status.attempts else None
        placed = list(dict.fromkeys(last.node_ids)) if last else []
        if node_id in placed:
            self.group_rank = placed.index(node_id)
        elif last and last.ending is None:
            self.group_rank = None
        if status.end:
            return
        if status.notice and status.notice not in self._told:
            self._told.add(status.notice)
            if not is_first:
                self._notify(status.notice[1])
        for earlier, attempt in zip(status.attempts, status.attempts[1:], strict=False):
            if attempt.generation > known and not is_first and earlier.failure:
                cause = earlier.failure.message.splitlines()[0]
                if earlier.ending == "resized":
                    cause = "An agent has joined."
                elif earlier.ending != "failed" and not set(attempt.node_ids).issuperset(earlier.node_ids):
                    cause = "An agent has left."
                used = f"{status.failures} of {settings.max_restarts}"
                size = f"{len(attempt.node_ids)} worker(s) of {len(set(attempt.node_ids))} agent(s)"
                self._notify(f"Restarting with {size}; {used} restarts used. {cause}")
        if time.monotonic() - self._joined_s < _WAITING_NOTICE_S:
            return
        if status.present_count < settings.least:
            timeout_s = settings.rendezvous.join_timeout_s
            count = f"{status.present_count} of {settings.least}"
            self._tell_once(f"Waiting up to {timeout_s:g} s for agents: it has {count}.")
        elif last and last.ending is None and node_id not in placed and len(placed) == settings.most:
            self._tell_once(f"The launch has its {settings.most} agent(s), so this one waits as a spare.")

    def _tell_once(self, text: str) -> None:
        if (self.generation, text) not in self._told:
            self._told.add((self.generation, text))
            self._notify(text)


def conclude(status: LaunchStatus, error_file: str, log_folder: str | None) -> str:
    """Say why the launch has failed or stopped. `error_file` is the first cause's, if it is on this host."""
    assert status.end is not None
    why, failure, recorded = status.end.reason, failure_from(status.end.failure), _read(error_file)
    if status.end.state != "failed":
        return (
            f"The launch has stopped. {why} To go on: --run-name {shlex.quote(os.path.basename(status.run))}"
        )
    if failure is None:
        return f"The launch failed. {why}"
    lines = (failure.traceback or _callstack(recorded)).rstrip().splitlines()[-_TRACEBACK_LINES_MAX:]
    if failure.type_name == "TimeoutError":  # A missed deadline, with every rank's stacks.
        lines = shorten(failure.traceback).splitlines()
    is_named = failure.message.startswith("Rank ") or not failure.place
    cause = failure.summary if is_named else f"{failure.place}: {failure.summary}"
    _write_own_error_file(status, recorded, cause, lines)
    logs = [f"Logs and error files: {log_folder}"] if log_folder else []
    return "\n".join(
        [f"The launch failed. {why}", f"First cause: {cause}", *(f"    {line}" for line in lines), *logs]
    )


def _read(path: str) -> dict[str, object]:
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError), open(path, "rb") as file:
        return dict(json.load(file)["message"])
    return {}


def _callstack(recorded: dict[str, object]) -> str:
    extra = recorded.get("extraInfo")
    return str(extra.get("py_callstack", "")) if isinstance(extra, dict) else ""


def _write_own_error_file(
    status: LaunchStatus, recorded: dict[str, object], cause: str, lines: list[str]
) -> None:
    """Write the error for whatever started this agent, in the form of torch's `@record`."""
    if path := os.environ.get("TORCHELASTIC_ERROR_FILE"):
        death = unpack_exception(status.exception) if status.exception else None
        code = -(getattr(death, "signal", None) or 0) or getattr(death, "exit_code", None) or 1
        extra = {"py_callstack": "\n".join(lines), "timestamp": str(int(time.time()))}
        with contextlib.suppress(OSError), open(path, "w") as file:
            json.dump(
                {"message": {"message": cause, "extraInfo": extra, **recorded, "errorCode": code}}, file
            )
