"""The process of one rank: it runs the user's function and sends its reports to the controller.

This runs once in every trial's fresh process, so it does as little as it can.
"""

import asyncio
import contextlib
import os
import shutil
import threading
import time
import traceback
from collections.abc import Callable
from functools import partial
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any

from actorrt.actors.failures import message_of, pack_exception
from actorrt.actors.loops import block
from actorrt.actors.objects import ObjectRef, get
from actorrt.actors.serialization import loads
from actorrt.actors.warmth import note_failure, past_startup
from actorrt.errors import ActorrtError, ObjectLost
from actorrt.gang.line import Endpoint, Line
from actorrt.gang.messages import (
    NO_WAIT,
    SAVE,
    STOP,
    WAIT_FOR_DISK,
    WAIT_FOR_RULING,
    WAIT_FOR_WINDOW,
    as_metrics,
    pack_report,
)
from actorrt.gang.reporting import send_reports_to
from actorrt.storage import checkpoint_store
from actorrt.storage.checkpoint import Checkpoint
from actorrt.storage.files import is_url

if TYPE_CHECKING:
    from actorrt.gang.uplink import Uplink

# How far a rank may run ahead of its controller, its peers and the disk.
WINDOW_REPORTS = 256
WINDOW_BYTES = 4 << 20
WINDOW_CHECKPOINTS = 8

_RETURNED_BYTES_MAX = 32 * 1024  # A task's return value has to be small.
_TEXT_CHARS_MAX = 8000

# A rank's last report if it returned one, and the fields of its `Failure` if it raised.
Ending = tuple[bytes | None, tuple[str, str, str, bytes | None] | None]


class TrialStopped(BaseException):
    """Unwinds the user's function. Not an `Exception`, so that `except Exception` lets it through."""


def run_rank(
    function: bytes | ObjectRef[bytes],
    data: ObjectRef[dict[str, Any]] | None,
    config: dict[str, Any],
    controller: Endpoint,
    identity: tuple[int, int, int],
    folder: str,
    restore: tuple[str, dict[str, Any]] | None,
    next_ruling: int,
) -> Ending:
    """`identity` is gang, generation and rank; `restore` is a checkpoint's location and result."""
    # The loss of these is the run's failure, not this rank's.
    pickled = function if isinstance(function, bytes) else block(get(function))
    reporter = _Reporter(controller, identity, folder, restore, next_ruling)
    send_reports_to(reporter)
    lost = None
    try:
        trainable = loads(pickled)
        try:
            keywords = {} if data is None else block(get(data))
        except ObjectLost as error:
            lost = error
            raise
        returned = _call(trainable, config, keywords, reporter)
        return None if returned is None else reporter.pack_last(as_metrics(returned)), None
    except BaseException as error:
        if reporter.in_forked_child() or error is lost:
            raise
        if reporter.stopped or (isinstance(error, SystemExit) and not error.code):
            return None, None
        if fault := reporter.storage_fault(error):  # Also the run's failure: a resume tries again.
            raise fault from None
        note_failure(message_of(error))
        return None, _describe(error)
    finally:
        reporter.close()


def _call(trainable: Callable[..., Any], config: Any, data: dict[str, Any], reporter: "_Reporter") -> Any:
    outcome = trainable(config, **data)
    kind = type(outcome)
    if kind is CoroutineType:
        return asyncio.run(outcome)
    if kind is AsyncGeneratorType:
        return asyncio.run(_report_each(outcome, reporter))
    if kind is not GeneratorType:
        return outcome
    with contextlib.closing(outcome):
        while True:
            try:
                metrics = next(outcome)
            except StopIteration as end:
                return end.value
            reporter.report(as_metrics(metrics), None, None, False)


async def _report_each(generator: Any, reporter: "_Reporter") -> None:
    async with contextlib.aclosing(generator):
        async for metrics in generator:
            reporter.report(as_metrics(metrics), None, None, False)


def _describe(error: BaseException) -> tuple[str, str, str, bytes | None]:
    frames = error.__traceback__
    while frames and frames.tb_next and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next  # Begin at the user's code.
    error.__traceback__ = frames
    packed = pack_exception(error)
    lines = [] if hasattr(type(error), "_hides_traceback") else traceback.format_exception(error)
    return (
        type(error).__name__,
        message_of(error)[:_TEXT_CHARS_MAX],
        "".join(lines)[-_TEXT_CHARS_MAX:],
        packed if len(packed) <= _RETURNED_BYTES_MAX else None,
    )


class _Reporter:
    """Sends each report at once, and waits only for a ruling, a full window or `wait=True`."""

    def __init__(
        self,
        controller: Endpoint,
        identity: tuple[int, int, int],
        folder: str,
        restore: tuple[str, dict[str, Any]] | None,
        next_ruling: int,
    ) -> None:
        self.restored = Checkpoint(restore[0], metrics=restore[1]) if restore else None
        self.saver: Callable[[str], None] | None = None
        self._controller = controller
        self._line: Line | None = None  # A function that only returns its metrics never connects.
        self._identity = identity
        self._folder = folder  # On this machine.
        self._uplink: Uplink | None = None
        if is_url(folder):
            from actorrt.gang import uplink

            self._uplink = uplink.Uplink(folder, *identity[1:])
            self._folder = self._uplink.workspace
        self._iteration: int = restore[1]["training_iteration"] if restore else 0
        self._next_ruling = next_ruling
        self._started_s = time.monotonic()
        self._pid = os.getpid()
        self._guard = threading.RLock()  # Reentrant, for a signal handler that reports.
        self._staged: set[str] = set()
        self._is_staging = False
        self._window_reports = self._window_bytes = self._window_checkpoints = 0

    @property
    def stopped(self) -> bool:
        return self._next_ruling == STOP

    def in_forked_child(self) -> bool:
        return os.getpid() != self._pid

    def stage(self) -> str:
        self._is_staging = True
        path = checkpoint_store.stage(self._folder, self._identity[1])
        self._staged.add(path)
        self._is_staging = False
        return path

    def storage_fault(self, error: BaseException) -> OSError | None:
        from actorrt.storage.faults import storage_fault

        return storage_fault(error, self._folder, was_saving=self._is_staging or bool(self._staged))

    def report(self, metrics: dict[str, Any], folder: str | None, step: int | None, wait: bool) -> None:
        if self.in_forked_child():
            raise ActorrtError("report() was called in a child of the trial's process. Call it in the trial.")
        with self._guard:
            if not self.stopped:
                shard = None if folder is None else self._take(folder)
                level = WAIT_FOR_DISK if wait else self._what_to_wait_for(shard is not None)
                payload = pack_report(metrics, step, time.monotonic() - self._started_s, shard, level)
                self._send(payload, shard, level)
            if self.stopped:
                raise TrialStopped

    def pack_last(self, metrics: dict[str, Any]) -> bytes | None:
        """The report of a returned value. If it is small it travels as the task's result."""
        payload = pack_report(metrics, None, time.monotonic() - self._started_s, None, NO_WAIT)
        if len(payload) <= _RETURNED_BYTES_MAX:
            return payload
        self.report(metrics, None, None, False)
        return None

    def close(self) -> None:
        """Make sure that the controller has every report before it hears that this rank has ended."""
        if self.in_forked_child():
            return
        with self._guard:
            self._next_ruling = STOP  # For a thread that is still reporting.
            if self._uplink is not None:
                self._uplink.close()
            if self._line is not None:
                self._line.drain()
        for folder in self._staged:
            shutil.rmtree(folder, ignore_errors=True)

    def _take(self, folder: str) -> str:
        """Give a checkpoint's files up to the controller, and return the name of their folder."""
        if folder not in self._staged:
            if os.path.dirname(folder) == self._folder and os.path.basename(folder).startswith(".staged-"):
                raise ValueError("This folder was already reported. Call new_checkpoint() for each report.")
            if os.path.commonpath([folder, self._folder]) == folder:
                raise ValueError(
                    f"The checkpoint {folder} contains the trial's own folder, so it cannot be copied there. "
                    "Save your files into actorrt.new_checkpoint() instead."
                )
            folder = shutil.copytree(folder, self.stage(), dirs_exist_ok=True)
        self._staged.remove(folder)
        return os.path.basename(folder)

    def _what_to_wait_for(self, has_checkpoint: bool) -> int:
        self._window_reports += 1
        self._window_checkpoints += has_checkpoint
        if (
            self._window_reports >= WINDOW_REPORTS
            or self._window_bytes >= WINDOW_BYTES
            or self._window_checkpoints >= WINDOW_CHECKPOINTS
        ):
            self._window_reports = self._window_bytes = self._window_checkpoints = 0
            return WAIT_FOR_WINDOW
        return WAIT_FOR_RULING if self._iteration + 1 >= self._next_ruling else NO_WAIT

    def _send(self, payload: bytes, shard: str | None, level: int) -> None:
        self._iteration += 1
        self._window_bytes += len(payload)
        if self._line is None:
            past_startup()
            self._line = Line(self._controller)
        if level != NO_WAIT:
            self._next_ruling = self._ask(payload, shard)
        elif self._uplink is None:
            self._line.send("report", *self._identity, payload)
        else:
            self._uplink.submit(shard, partial(self._line.send, "report", *self._identity, payload))
        if self._next_ruling == SAVE:
            assert self.saver is not None
            self.saver(folder := self.stage())
            shard = self._take(folder)
            self._next_ruling = self._ask(pack_report({}, None, 0.0, shard, WAIT_FOR_RULING), shard)

    def _ask(self, payload: bytes, shard: str | None) -> int:
        assert self._line is not None
        ask = partial(self._line.call, "report_and_wait", *self._identity, payload)
        ruling: int = ask() if self._uplink is None else self._uplink.submit(shard, ask).result()
        return ruling
