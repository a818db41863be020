"""A rank's end of the report path."""

import os
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from actorrt.actors import worker_state
from actorrt.actors.worker.warm_start import report_imports
from actorrt.errors import ActorrtError
from actorrt.gang.messages import (
    NO_WAIT,
    SAVE,
    STOP,
    WAIT_FOR_DECISION,
    WAIT_FOR_DISK,
    WAIT_FOR_WINDOW,
    WINDOW_BYTES,
    WINDOW_CHECKPOINTS,
    WINDOW_REPORTS,
    HeldState,
    pack_plain,
    pack_report,
    unpack_plain,
)
from actorrt.gang.rank import temporary_folders
from actorrt.gang.rpc import ControllerClient, Endpoint, SyncConnection
from actorrt.node.protocol import MoveLog
from actorrt.storage.checkpoint import Checkpoint
from actorrt.storage.files import is_url
from actorrt.storage.log_files import rank_log
from actorrt.storage.served_folder import Nonce, is_shared

if TYPE_CHECKING:
    from actorrt.gang.rank.held_checkpoint import HeldCheckpoint
    from actorrt.gang.rank.staging import Staging
    from actorrt.gang.rank.state_buffers import StateBuffers
    from actorrt.gang.rank.uploader import Uploader
    from actorrt.storage.checkpoint.state.file import CheckedState

RETURNED_BYTES_MAX = 32 * 1024  # A one-shot worker's result has to be small.
_NOT_RESTORED = (
    "actorrt counts on from the checkpoint of iteration {iteration}, but your code reports without having "
    "called actorrt.get_checkpoint(). Load that checkpoint, or a new model continues the old one's results."
)
_TRAINS_AGAIN = (
    "This trial has not called actorrt.get_checkpoint(), so it trains from the beginning. Its first "
    "{iteration} reports are skipped, since they are recorded already. Load that checkpoint to save time."
)


class TrialStopped(BaseException):
    """Unwinds the user's function. Not an `Exception`, so that `except Exception` lets it through."""


class RankConfig(NamedTuple):
    """What a rank knows of its run."""

    controller: Endpoint
    identity: tuple[int, int, int]  # Gang, generation and rank.
    folder: str
    restore: tuple[str, dict[str, Any]] | None  # A checkpoint's location and result.
    next_decision: int
    nonce: Nonce | None
    held: tuple[Any, ...] | None = None  # The `HeldState` of that checkpoint, if it is in memory.


class Reporter:
    """Sends each report at once, and waits only for a decision, a full window or `wait=True`."""

    def __init__(self, rank_config: RankConfig, *, is_watched: bool = False) -> None:
        """With `is_watched`, the controller hears of progress even while reports wait behind an upload."""
        controller, identity, folder, restore, next_decision, nonce, held = rank_config
        self.client = ControllerClient(controller, identity)
        if nonce is not None and not is_shared(nonce):
            from actorrt.gang.rank.relay import url_through

            url = url_through(self.client, folder)
            folder, restore = url, restore and (url.removesuffix(folder) + restore[0], restore[1])
        self.restored = Checkpoint(restore[0], metrics=restore[1]) if restore else None
        self._held: HeldCheckpoint | None = None
        if self.restored and held:
            from actorrt.gang.rank import held_checkpoint

            self.restored = self._held = held_checkpoint.HeldCheckpoint(
                self.restored, HeldState(*held), identity[2], self.client.ask
            )
        self.should_restore = restore is not None and identity[2] == 0  # Others may get rank 0's model.
        self.saver: Callable[[str], None] | None = None
        self.last_exchange: Callable[[], tuple[int, int] | None] = lambda: None  # With other replica groups.
        self._controller = controller
        self._connection: SyncConnection | None = None  # Made for the first report, if there is one.
        self._identity = identity
        self._folder = folder  # On this machine.
        self._uploader: Uploader | None = None
        if is_url(folder):
            from actorrt.gang.rank import uploader
            from actorrt.storage.checkpoint import checkpoint_store

            _work_in(checkpoint_store.working_folder(folder, *identity[1:]), identity[2])
            if identity[1]:  # The files of a killed attempt may still be on their way from another node.
                self.client.ask("recovered")
            self._uploader = uploader.Uploader(
                folder, *identity[1:], partial(self.client.ask, "progress") if is_watched else None
            )
            self._folder = self._uploader.workspace
        self.iteration: int = restore[1]["training_iteration"] if restore else 0
        self._has_skipped = False
        self._buffers: StateBuffers | None = None
        self._sent_count = 0
        self._next_decision = next_decision
        self._started_s = time.monotonic()
        self._saving_s = 0.0
        self._saving_since_s: float | None = None
        self._pid = os.getpid()
        self._guard = threading.RLock()  # Reentrant, for a signal handler that reports.
        self._staging: Staging | None = None
        self._history = time.time_ns(), temporary_folders.note_from_now()
        self._window_reports = self._window_bytes = self._window_checkpoints = 0

    @property
    def stopped(self) -> bool:
        return self._next_decision == STOP

    def skip_to(self, iteration: int) -> None:
        """Count on from where another replica group is."""
        self.should_restore = False
        if iteration != self.iteration:
            self.iteration, self._has_skipped = iteration, True

    def stop(self) -> None:
        self._next_decision = STOP
        raise TrialStopped

    def in_forked_child(self) -> bool:
        return os.getpid() != self._pid

    def _open_staging(self) -> "Staging":
        """Many trials save no files, and their forks are cheaper without the modules that this needs."""
        if self._staging is None:
            from actorrt.gang.rank.staging import Staging

            new = Staging(self._folder, self._identity[1], self.client.ask, *self._history)
            self._staging = self._staging or new  # Another thread may have been quicker.
        return self._staging

    def stage(self) -> str:
        self._saving_since_s = self._saving_since_s or time.monotonic()
        return self._open_staging().stage()

    def restore_own_files(self, world_size: int) -> None:
        """Give a distributed rank its own files, where other ranks saved different ones of the same name."""
        if self.restored is not None:
            from actorrt.gang.rank.restoring import for_rank

            new_folder = self._open_staging().make_view
            own = partial(for_rank, rank=self._identity[2], world_size=world_size, new_folder=new_folder)
            if self._held is None:
                self.restored = own(self.restored)
            else:
                self._held.for_rank = own

    def check_checkpoints(self) -> None:
        if self._staging:
            self._staging.check_reported()

    def storage_fault(self, error: BaseException) -> OSError | None:
        from actorrt.storage.faults import storage_fault

        return storage_fault(error, self._folder, was_saving=bool(self._staging and self._staging.is_saving))

    def report(
        self,
        metrics: dict[str, Any],
        folder: str | None,
        step: int | None,
        wait: bool,
        state: "CheckedState | None" = None,
    ) -> None:
        if self.in_forked_child():
            raise ActorrtError("report() was called in a child of the trial's process. Call it in the trial.")
        with self._guard:
            if not self.stopped:
                is_repeated = self.should_restore and self._is_repeating()
                is_saving = folder is not None or state is not None
                self._saving_since_s = (self._saving_since_s or time.monotonic()) if is_saving else None
                if state is not None and folder is not None:
                    state.check_beside(folder)
                shard = None if folder is None else self._open_staging().take(folder)
                state_id = None if state is None else self._hold(state, metrics)
                level = WAIT_FOR_DISK if wait else self._what_to_wait_for(shard is not None)
                if is_saving:
                    self._count_saving()
                payload = self.pack(metrics, step, shard, level, state_id, is_repeated)
                try:
                    self._send(payload, shard, level)
                except MemoryError:  # The controller has not counted it.
                    self.iteration -= 1
                    self._sent_count -= 1
                    raise
                if is_saving:  # The next report tells of the wait for storage.
                    self._count_saving()
                    self._saving_since_s = None
            if self.stopped:
                raise TrialStopped

    def pack(
        self,
        metrics: dict[str, Any],
        step: int | None = None,
        shard: str | None = None,
        level: int = NO_WAIT,
        state_id: str | None = None,
        is_repeated: bool = False,
    ) -> bytes:
        iteration = self.iteration + 1 if self._has_skipped else None
        elapsed_s, exchange = time.monotonic() - self._started_s, self.last_exchange()
        return pack_report(
            metrics, step, elapsed_s, shard, level, iteration, state_id, exchange, self._saving_s, is_repeated
        )

    def pack_last(self, metrics: dict[str, Any]) -> bytes | None:
        """The report of a returned value. If it is small it travels as the worker's result."""
        payload = self.pack(metrics)
        if len(payload) <= RETURNED_BYTES_MAX:
            return payload
        self.report(metrics, None, None, False)
        return None

    def wait_for_uploads(self) -> None:
        if self._uploader is not None and not self.in_forked_child():
            self._uploader.wait_for_all()

    def flush(self) -> None:
        """Wait until the controller has every report so far."""
        with self._guard:
            self.wait_for_uploads()
            if self._connection is not None:
                self._connection.drain()

    def close(self) -> None:
        """Make sure that the controller has every report before it hears that this rank has ended."""
        if self.in_forked_child():
            return
        with self._guard:
            self._next_decision = STOP  # For a thread that is still reporting.
            if self._uploader is not None:
                self._uploader.close()
            if self._connection is not None:
                self._connection.drain()
        if self._staging:
            self._staging.close()

    def _count_saving(self) -> None:
        """Saving lasts from `new_checkpoint`, or else from `report`, until `report` returns."""
        now_s = time.monotonic()
        self._saving_s += now_s - (self._saving_since_s or now_s)
        self._saving_since_s = now_s

    def _is_repeating(self) -> bool:
        """Code that ignores its checkpoint starts afresh, so its first reports are not the next iterations.

        A trial's are dropped, as its scheduler goes by the count. A run's script may have files of its own.
        """
        assert self.restored is not None and worker_state.setup is not None
        recorded = self.restored.metrics["training_iteration"]
        is_trial = "trial_id" in worker_state.setup.spec["context"]
        if not self._sent_count:
            print((_TRAINS_AGAIN if is_trial else _NOT_RESTORED).format(iteration=recorded), file=sys.stderr)
        self.should_restore = is_trial and self._sent_count < recorded
        return self.should_restore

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
        return WAIT_FOR_DECISION if self.iteration + 1 >= self._next_decision else NO_WAIT

    def _send(self, payload: bytes, shard: str | None, level: int) -> None:
        self.iteration += 1
        self._sent_count += 1
        self._window_bytes += len(payload)
        connection = self._connection or self._connect()
        if level != NO_WAIT:
            self._next_decision = self._ask(payload, shard)
        elif self._uploader is None:
            connection.send("report", *self._identity, payload)
        else:
            self._uploader.submit(shard, partial(connection.send, "report", *self._identity, payload))
        if self._next_decision == SAVE:
            assert self.saver is not None
            self.saver(folder := self.stage())
            shard = self._open_staging().take(folder)
            self._next_decision = self._ask(pack_report({}, None, 0.0, shard, WAIT_FOR_DECISION), shard)

    def _connect(self) -> SyncConnection:
        report_imports()
        self._connection = SyncConnection(self._controller)
        return self._connection

    def _hold(self, state: "CheckedState", metrics: dict[str, Any]) -> str | None:
        """Copy a state into the node's memory, and return its id. None if its round can never close."""
        if self._buffers is None:
            from actorrt.gang.rank.state_buffers import StateBuffers

            self._buffers = StateBuffers(self._controller[0], *self._identity)
        question = pack_plain(("room", None if self._identity[2] else metrics, *self._buffers.node))
        if (keep := unpack_plain(self._call("ask", question, None))) is None:
            return None
        return self._buffers.hold(state, keep, lambda: self._sent_count)

    def _ask(self, payload: bytes, shard: str | None) -> int:
        ruling: int = self._call("report_and_wait", payload, shard)
        return ruling

    def _call(self, method: str, payload: bytes, shard: str | None) -> Any:
        """Call the controller, in order behind the earlier reports."""
        call = partial((self._connection or self._connect()).call, method, *self._identity, payload)
        return call() if self._uploader is None else self._uploader.wait(self._uploader.submit(shard, call))


def _work_in(workspace: str, rank: int) -> None:
    """Correct the paths that the controller gave, since this node may have another $ACTORRT_HOME."""
    assert worker_state.setup is not None and worker_state.control is not None
    worker_state.setup.spec["context"]["trial_dir"] = workspace
    worker_state.control.send(MoveLog(rank_log(workspace, rank)))
