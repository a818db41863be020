"""A job that an engine hosts. Its submitter knows of it only the engine's state for it, and its output."""

import asyncio
import concurrent.futures
import contextlib
import os
import re
import shutil
import sys
import tempfile
import weakref
from collections import deque
from dataclasses import replace
from typing import Literal

from actorrt._util.aio import first_of
from actorrt.engines.base import ClusterRun, Engine, UnitState
from actorrt.engines.run_in_child import ChildRun
from actorrt.engines.run_watcher import LostContact, WatchedRun
from actorrt.jobs import status_lines
from actorrt.jobs.job import Job, ReplicaStatus, Status, SubmitOptions, outcome
from actorrt.jobs.replicas import Replica
from actorrt.runs.formatting.text import tell
from actorrt.storage import log_files

_REPLICA_LINE = re.compile(r"\((\S+ \d+) pid=\d+\) (.*\n)", re.DOTALL)
_LAST_OUTPUT_S_MAX = 30.0
_RETRY_S = 30.0
_REMARKS_KEPT = 5


class RemoteJob(Job):
    def __init__(
        self, replicas: list[Replica], options: SubmitOptions, engine: Engine, run: ClusterRun
    ) -> None:
        super().__init__(replicas, options)
        self._watched = WatchedRun(engine if engine.head_host is None else ChildRun(engine), run.name)
        self._cluster_run = run
        self._keys = {replica.label: key for key, replica in enumerate(replicas)}
        self._folder = tempfile.mkdtemp(prefix="actorrt-logs-")
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        roles = {group.type: [ReplicaStatus("PENDING")] * group.count for group in run.groups}
        self._status = self._told = Status("PENDING", "", 0, roles)
        self._unit = UnitState("pending")
        self._remarks: deque[str] = deque(maxlen=_REMARKS_KEPT)
        self._partial_line = b""
        self._lost = concurrent.futures.Future[None]()  # Is set, and replaced, when contact is lost.
        self._why_lost = ""

    async def wait(self) -> Status:
        await first_of(outcome(self._ended), outcome(self._lost))
        if not self._ended.done():
            raise LostContact(self._why_lost)
        return self._status

    def _log_path(self, key: int) -> str:
        return os.path.join(self._folder, str(key))

    async def _run(self) -> None:
        await self._watched.submit(self._cluster_run)
        self._say(f"Job {self.id} is submitted.")
        self._admitted.set_result(None)
        reading = asyncio.create_task(self._watched.relay_output(self._on_output))
        while self._watched.state.phase != "ended":
            try:
                await self._watch()
            except LostContact as error:
                await self._report_and_pause(error)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_OUTPUT_S_MAX):
                await reading
        await self._watched.clean_up()

    async def _watch(self) -> None:
        if not self._stop_request.done():
            await first_of(self._watched.until_ended(self._on_state), outcome(self._stop_request))
        if self._watched.state.phase != "ended":
            await self._watched.cancel()
            await self._watched.until_ended(self._on_state)

    async def _report_and_pause(self, error: LostContact) -> None:
        """Give the error to whoever waits, and pause before the next try. A first `cancel` ends the pause."""
        self._why_lost = str(error)
        self._status = replace(self._status, message=self._why_lost)
        pauses = [
            asyncio.sleep(_RETRY_S),
            *([] if self._stop_request.done() else [outcome(self._stop_request)]),
        ]
        lost, self._lost = self._lost, concurrent.futures.Future()
        lost.set_result(None)
        await first_of(*pauses)

    def _on_state(self, unit: UnitState) -> None:
        if unit.phase == "pending" and unit.reason not in (self._unit.reason, ""):
            self._say(f"Waiting: {unit.reason}")
        self._unit = unit
        self._refresh()

    def _on_output(self, data: bytes) -> None:
        *lines, self._partial_line = (self._partial_line + data).split(b"\n")
        for line in lines:
            self._on_line(line.decode(errors="replace") + "\n")

    def _on_line(self, line: str) -> None:
        if (found := _REPLICA_LINE.match(line)) and found[1] in self._keys:
            with contextlib.suppress(OSError):  # With a full disk, the status must still be read.
                log_files.append(self._log_path(self._keys[found[1]]), found[2].encode())
            with contextlib.suppress(OSError, ValueError, AttributeError):  # It is closed or absent.
                sys.stdout.write(line)
                sys.stdout.flush()
            return
        if line.startswith(status_lines.MARK):
            with contextlib.suppress(ValueError):  # One that was cut short is only a remark.
                self._told = status_lines.apply(self._told, line)
                self._refresh()
                return
        self._remarks.append(line.rstrip())
        self._say(line.rstrip())

    def _say(self, text: str) -> None:
        if self._options.progress:
            tell(text)

    def _refresh(self) -> None:
        """Update the status. An end is held back, since the engine may yet start a cancelled host again."""
        status = self._told
        if status.has_ended:
            status = replace(status, state="PENDING" if status.state == "CANCELLED" else "RUNNING")
        if self._unit.phase == "pending" and self._unit.reason:
            status = replace(status, message=self._unit.reason)
        self._status = status

    def _last_status(self, failure: Exception | None) -> Status:
        status = self._told
        if status.state not in ("SUCCEEDED", "FAILED"):
            if self._unit.exit_code == 0 and not self._stop_request.done():  # Its last lines were lost.
                status = replace(status, state="SUCCEEDED", message="")
            elif self._stop_request.done() and not failure:
                status = replace(status, state="CANCELLED", message="")
            else:
                cause = str(failure or self._unit.reason or "its cluster has ended").rstrip(".")
                text = "\n    ".join([f"The job was cut off: {cause}.", *self._remarks])
                status = replace(status, state="FAILED", message=text)
        rest: Literal["SUCCEEDED", "CANCELLED"] = "SUCCEEDED" if status.state == "SUCCEEDED" else "CANCELLED"
        roles = {
            role: [replace(it, state=rest) if it.state in ("PENDING", "RUNNING") else it for it in replicas]
            for role, replicas in status.roles.items()
        }
        return replace(status, roles=roles)
