"""The shell around a core that owns gangs: it holds the journal, the ranks' processes and the clocks."""

import asyncio
import contextlib
import errno
import logging
import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Protocol

from actorrt._util.aio import OwnedTasks
from actorrt.actors.client import session
from actorrt.actors.debugger import clock
from actorrt.actors.serialization.failures import pack_exception
from actorrt.errors import ActorDied, ActorrtError, ObjectLost, Unschedulable
from actorrt.gang.control import commands
from actorrt.gang.control.disk import Disk
from actorrt.gang.control.folder_claims import FolderClaims
from actorrt.gang.control.owner import GangOwner
from actorrt.gang.control.questions import Questions
from actorrt.gang.control.ranks import Ranks
from actorrt.gang.control.reservation import Reservation
from actorrt.gang.control.stalls import SAMPLE_S
from actorrt.gang.control.starting import Launch
from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.control.workspace_recovery import WorkspaceRecovery
from actorrt.gang.messages import NODE_LOST, STATE_LOST, Failure, pack_plain, unpack_plain, unpack_report
from actorrt.gang.rank.process import Ending
from actorrt.gang.rank.reporter import RankConfig
from actorrt.gang.retention import Committed
from actorrt.gang.rpc import Endpoint
from actorrt.gang.stack_text import compare_stacks, group_stacks, odd_ranks
from actorrt.gang.topology import SERVICE_ROLES
from actorrt.node.signals import PREEMPTING
from actorrt.storage import served_folder
from actorrt.storage.checkpoint import checkpoint_store
from actorrt.storage.faults import FULL_DISK
from actorrt.storage.files import is_url
from actorrt.storage.journal import Journal
from actorrt.wire.codec import encode
from actorrt.wire.memory import no_memory

if TYPE_CHECKING:
    from actorrt.gang.control.node_memory import NodeMemory

logger = logging.getLogger("actorrt")

_WRITE_DELAY_S = 0.02  # Records that nothing waits for gather this long, to share one write.
_DISK_ERRORS = (*FULL_DISK, errno.EROFS, errno.EIO)  # No fault of one gang: stop the run.


class Host(Protocol):
    """The controller. It must pass the ranks' `report`, `report_and_wait` and `ask` calls to the driver."""

    run: str

    async def catch_up(self) -> None:
        """Return once the calls from ranks that had been read before have run."""

    def folder_of(self, key: int) -> str: ...

    def prepare_launch(self, key: int) -> Launch: ...

    def on_flushed(self, rows: list[list[Any]]) -> None:
        """These records, which may be none, are in the journal and their commands have begun."""

    def on_halted(self, error: Exception) -> None:
        """The run cannot go on. Nothing more will be journaled."""


class GangDriver:
    def __init__(self, core: GangOwner, host: Host, journal: Journal, endpoint: Endpoint) -> None:
        self._core = core
        self._host = host
        self._journal = journal
        self._reservations: dict[int, Reservation] = {}
        self.on_refresh_slots: Callable[[], None] = lambda: None
        self.on_refusal: Callable[[], object] = lambda: None  # Before the core hears of one.
        self.on_notice: Callable[[str], None] = partial(logger.warning, "%s")
        self._session = session.current()
        self._loop = asyncio.get_running_loop()
        self._endpoint = endpoint
        self._ranks: dict[int, Ranks] = {}
        is_alone = self._session.private or is_url(host.run)
        self._nonce = None if is_alone else served_folder.write_nonce(host.run)
        self._recovery = WorkspaceRecovery(host.run, endpoint, self._nonce, self._halt)
        self._known_keys: set[int] = set()  # Gangs that have no unrecovered attempt of an earlier controller.
        self._questions = Questions()
        self._claims = FolderClaims()
        self._tick_timer: asyncio.TimerHandle | None = None
        self._sample_timer: asyncio.TimerHandle | None = None
        self._alarms: dict[int, clock.Deadline] = {}
        self._waiting: dict[tuple[int, int, int], asyncio.Future[int]] = {}
        self._silent_dead_ranks: set[tuple[int, int, int]] = set()  # No report since the last barrier.
        self._tasks = OwnedTasks()
        self._disk = Disk(journal, self._halt)
        self._starts = self._durable_starts = 0  # Of generations.
        self._flush_is_due = False
        self._write_timer: asyncio.TimerHandle | None = None
        self._halted = self._finished = False

    @cached_property
    def _memory(self) -> "NodeMemory":
        from actorrt.gang.control.node_memory import NodeMemory  # Only a run that reports states needs it.

        return NodeMemory(
            self._endpoint[0], self._nonce, self._disk.wait_for, lambda text: self.on_notice(text)
        )

    def send(self, event: Callable[..., None], *args: Any) -> None:
        """Give the core an event. All events of one loop turn share a journal write."""
        if self._halted:
            return
        try:
            event(*args)
        except Exception as error:
            self._halt(error)
        self._flush_soon()

    def report(self, key: int, generation: int, rank: int, *payloads: bytes) -> None:
        if self._halted:
            return
        if self._silent_dead_ranks:
            self._silent_dead_ranks.discard((key, generation, rank))
        reports = None
        try:
            reports = [unpack_report(payload) for payload in payloads]
            self._core.on_reports(key, generation, rank, reports, time.time())
        except Exception as error:
            if reports is None and isinstance(error, MemoryError):  # Nothing has changed, so it fails alone.
                raise no_memory("receive a report", sum(map(len, payloads))) from None
            self._halt(error)
        if self._core.outbox.commands:
            self._flush_soon()
        elif self._write_timer is None:
            self._write_timer = self._loop.call_later(_WRITE_DELAY_S, self.flush)

    def report_and_wait(self, key: int, generation: int, rank: int, payload: bytes) -> asyncio.Future[int]:
        answer = self._waiting[key, generation, rank] = self._loop.create_future()
        self.report(key, generation, rank, payload)
        return answer

    def ask(self, key: int, generation: int, rank: int, payload: bytes) -> asyncio.Future[bytes]:
        question = unpack_plain(payload)
        if question[0] == "file":
            return self._disk.run(lambda: pack_plain(served_folder.serve(self._host.run, *question[1:])))
        ticket, answer = self._questions.open(key)
        if question[0] == "claim":
            self._questions.answer(ticket, self._claims.claim(key, *question[1:]))
        elif question[0] == "recovered":
            self._tasks.start(self._answer_once_recovered(key, ticket))
        elif question[0] == "find":
            self._tasks.start(self._answer_with_places(key, ticket, *question[1:]))
        else:
            if question[0] == "room":
                self._memory.on_rank_seen(key, generation, *question[2:])
            self.send(self._core.on_question, key, generation, rank, ticket, question, time.time())
        return answer

    async def _answer_once_recovered(self, key: int, ticket: int) -> None:
        await self._recovery.wait(key)
        self._questions.answer(ticket, None)

    async def _answer_with_places(self, key: int, ticket: int, state_id: str, rank: int) -> None:
        self._questions.answer(ticket, (await self._memory.find(key, state_id)).get(rank, []))

    def is_at_rest(self) -> bool:
        """Whether nothing will happen until a rank does something, or is placed."""
        return not (self._halted or self._alarms) and self._core.is_at_rest()

    def keep_time(self) -> None:
        """Send `on_tick` from now on."""
        if self._tick_timer is None:
            self._tick_timer = self._loop.call_later(TICK_S, self._tick)

    def _tick(self) -> None:
        if not self._halted:
            self._tick_timer = self._loop.call_later(TICK_S, self._tick)
            if not clock.is_paused():
                self.send(self._core.on_tick)

    def _sample(self) -> None:
        if not self._halted:
            self._sample_timer = self._loop.call_later(SAMPLE_S, self._sample)
            if not clock.is_paused():
                self.send(self._core.stalls.on_sample_due)

    def flush(self) -> None:
        """Journal the core's records, and only then act on its commands."""
        self._flush_is_due = False
        if self._write_timer is not None:
            self._write_timer.cancel()
            self._write_timer = None
        if self._halted:
            return
        records, todo = self._core.outbox.take()
        try:
            self._journal.append(rows := list(map(encode, records)))
            if records:
                self._disk.sync_soon()
            self._recover_inherited(todo)
            for command in todo:
                self._run(command)
        except Exception as error:
            self._halt(error)
        else:
            self._host.on_flushed(rows)

    async def finish(self) -> None:
        """Take no more events, and return once the journal is durable and no file is being changed."""
        if not self._finished:
            self.flush()
            self._halted = self._finished = True
            self._disk.after_sync(lambda: None)
        await asyncio.gather(*map(self._end_for_recovery, list(self._ranks.values())))
        await self._recovery.wait()
        if "_memory" in vars(self):
            await self._memory.close()
        await self._disk.wait_until_idle()

    async def _end_for_recovery(self, ranks: Ranks) -> None:
        """Kill the ranks if any may have a workspace, which nobody would upload after this process."""
        placed = [
            worker
            for worker in ranks.workers.values()
            if worker.started.done() and not worker.started.cancelled()
        ]
        if any(self._recovery.may_have_workspace(worker.started.result()) for worker in placed):
            ends = [worker.ended for worker in ranks.workers.values()]
            ranks.kill()
            await asyncio.wait(ends)

    async def close(self) -> None:
        """For a host whose process lives on: end the ranks that are left, and give back what they held."""
        await self.finish()
        await asyncio.gather(*(end for ranks in list(self._ranks.values()) for end in ranks.kill()))
        while self._reservations:
            self._reservations.popitem()[1].release()
        self._disk.close()
        self._journal.close()

    def _recover_inherited(self, todo: list[commands.Command]) -> None:
        """The ranks of an earlier controller were killed with it, and may have been on any node."""
        attempts = {
            command.gang: (self._host.folder_of(command.gang), command.generation)
            for command in todo
            if isinstance(command, commands.DeleteLeftovers)
            and command.generation >= 0
            and command.gang not in self._known_keys
        }
        self._known_keys.update(attempts)
        self._recovery.start(attempts, None)

    def _flush_soon(self) -> None:
        if not self._flush_is_due:
            self._flush_is_due = True
            self._loop.call_soon(self.flush)

    def _halt(self, error: Exception) -> None:
        self._halted = True
        self._host.on_halted(error)

    def _run(self, command: commands.Command) -> None:
        match command:
            case commands.ResumeRank(durable=True):
                self._disk.after_sync(partial(self._release, command))
            case commands.ResumeRank():
                self._release(command)
            case commands.StartRanks():
                self._start_ranks(command)
            case commands.Reply(ticket, value, durable=True):
                self._disk.after_sync(partial(self._questions.answer, ticket, value))
            case commands.Reply(ticket, value):
                self._questions.answer(ticket, value)
            case commands.KillRanks(key) if key in self._ranks:
                self._ranks[key].kill()  # `_on_ended` hears when each is gone.
            case commands.WarnRanks(key) if key in self._ranks:
                for worker in self._ranks[key].workers.values():
                    worker.send_signal(PREEMPTING)
            case commands.CollectStacks(key) if key in self._ranks:
                self._tasks.start(self._read_stacks(self._ranks[key], command))
            case commands.ShowNotice(key, text) if key in self._ranks:
                self._tell(self._ranks[key], text)
            case commands.SampleActivity(key) if key in self._ranks:
                self._tasks.start(self._read_activity(self._ranks[key], command))
            case commands.ShowStacks(key, text) if key in self._ranks:
                self._tasks.start(self._show_stacks(key, self._ranks[key], text))
            case commands.RefreshSlots():
                self.on_refresh_slots()
            case commands.ReleaseBundles(key):
                self._reservations.pop(key).release()
            case commands.SetAlarm(key, after_s):
                self._cancel_alarm(key)
                if key in self._ranks:
                    on_alarm = partial(self.send, self._core.on_alarm, key)
                    self._alarms[key] = clock.Deadline(self._loop, after_s, on_alarm)
            case commands.CommitCheckpoint(key, name, shards, None):
                commit = partial(self._commit, self._host.folder_of(key), name, shards, self._starts)
                self._disk.run(commit).add_done_callback(partial(self._on_commit_ended, command))
            case commands.CommitCheckpoint():
                storing = self._memory.tasks.start(self._commit_state(command))
                storing.add_done_callback(partial(self._on_commit_ended, command))
            case commands.CopyState():
                self._memory.tasks.start(self._copy_state(command))
            case commands.DropStates():
                self._memory.drop(*command)
            case commands.DeleteCheckpoints(key, names):
                self._disk.delete(partial(checkpoint_store.delete, self._host.folder_of(key), names))
            case commands.DeleteLeftovers(key, generation, keep):
                folder = self._host.folder_of(key)
                self._disk.delete(partial(checkpoint_store.delete_leftovers, folder, generation, keep))

    def _commit(self, folder: str, name: str, shards: Sequence[str | None], starts: int) -> None:
        """Commit, on a thread. The attempt's record is synced first, so no later attempt reuses the name."""
        if starts > self._durable_starts and not is_url(folder):
            self._journal.sync()
            self._durable_starts = starts
        checkpoint_store.commit(folder, name, shards)

    async def _commit_state(self, command: commands.CommitCheckpoint) -> None:
        key, name, shards, state = command
        folder, starts = self._host.folder_of(key), self._starts
        assert state is not None
        if not self._memory.is_own(state.id):  # An earlier controller may have got halfway.
            await self._disk.wait_for(self._journal.sync)
            await self._disk.wait_for(partial(checkpoint_store.delete, folder, [name]))
        shards = await self._memory.write(key, state, folder, name, shards)
        await self._disk.wait_for(partial(self._commit, folder, name, shards, starts))

    async def _copy_state(self, command: commands.CopyState) -> None:
        self.send(self._core.on_state_copied, *command, await self._memory.copy(*command))

    def _release(self, command: commands.ResumeRank) -> None:
        answer = self._waiting.pop((command.gang, command.generation, command.rank), None)
        if answer is not None and not answer.done():
            answer.set_result(command.next_decision)

    async def _read_stacks(self, ranks: Ranks, command: commands.CollectStacks) -> None:
        stacks = await ranks.read_stacks()
        self.send(self._core.on_stacks, *command, group_stacks(stacks), odd_ranks(stacks))

    async def _read_activity(self, ranks: Ranks, command: commands.SampleActivity) -> None:
        self.send(self._core.stalls.on_activity, *command, await ranks.read_activity())

    async def _show_stacks(self, key: int, ranks: Ranks, text: str) -> None:
        roles = distributed.roles if (distributed := ranks.launch.request.distributed) else ()
        services = [rank for rank, (name, _) in enumerate(roles) if name in SERVICE_ROLES]
        stacks = await ranks.read_stacks()
        compared = compare_stacks(stacks, services)
        self._tell(ranks, f"{text}\n{compared}")
        self.send(self._core.on_stall_shown, key, ranks.generation, odd_ranks(stacks, services), compared)

    def _tell(self, ranks: Ranks, text: str) -> None:
        self.on_notice(": ".join(filter(None, [ranks.launch.label, text])))

    def _start_ranks(self, command: commands.StartRanks) -> None:
        key, generation, _, restore, next_decision, _, held = command
        self._starts += 1
        self._known_keys.add(key)
        launch, folder = self._host.prepare_launch(key), self._host.folder_of(key)
        restored = None if restore is None else (self._location(key, restore), restore.result)
        self._claims.on_start(key, launch.config, launch.context, is_alone=not self._ranks)
        ranks = self._ranks[key] = Ranks(
            command,
            launch,
            RankConfig(
                self._endpoint,
                (key, generation, 0),
                folder,
                restored,
                next_decision,
                self._nonce,
                held and tuple(held),
            ),
            partial(self.send, self._core.on_placed, key, generation),
            partial(self.send, self._core.on_slots, key, generation),
            partial(self._on_ended, key, generation),
        )
        if ranks.reservation is not None:
            self._reservations[key] = ranks.reservation
        if launch.request.distributed is not None:
            self.keep_time()
        if self._sample_timer is None and self._core.expects_progress:
            self._sample_timer = self._loop.call_later(SAMPLE_S, self._sample)

    def _location(self, key: int, checkpoint: Committed) -> str:
        folder = self._host.folder_of(key if checkpoint.lender is None else checkpoint.lender)
        return f"{folder}/{checkpoint.name}"

    def _on_ended(self, key: int, generation: int, rank: int, ended: asyncio.Future[Ending]) -> None:
        ranks = self._ranks[key]
        worker = ranks.alive.pop(rank)
        error = asyncio.CancelledError() if ended.cancelled() else ended.exception()
        if isinstance(error, ActorDied) and worker is not None and not worker.started.cancelled():
            ranks.killed_on.update(filter(self._recovery.may_have_workspace, [worker.started.result()]))
        if not ranks.alive:
            if ranks.killed_on:
                self._recovery.start({key: (self._host.folder_of(key), generation)}, ranks.killed_on)
            del self._ranks[key]
            self._cancel_alarm(key)
            self._questions.cancel(key)
        if answer := self._waiting.pop((key, generation, rank), None):
            answer.cancel()
        if isinstance(error, Unschedulable) and ranks.has_started:
            self.send(self._core.on_rank_ended, key, rank, NODE_LOST)
        elif isinstance(error, Unschedulable):
            self.on_refusal()
            self.send(self._core.on_rank_ended, key, rank, _as_failure(error)._replace(blameless=True))
        # A rank returns the user's errors. What it raises would fail every other gang too, so the run stops.
        elif isinstance(error, ObjectLost | OSError) or (error and self._session.failure):
            self._halt(error if isinstance(error, Exception) else ActorrtError("The cluster has ended."))
        elif error is not None:
            is_success = ranks.launch.starter and isinstance(error, ActorDied) and error.exit_code == 0
            self._tasks.start(
                self._end_after_last_reports(
                    key, generation, rank, None if is_success else _as_failure(error)
                )
            )
        else:
            last_report, failure = ended.result()
            if failure is None and not ranks.alive:
                self.send(self._core.stalls.on_returned, key)
            if last_report is not None:
                self.send(
                    self._core.on_report, key, generation, rank, unpack_report(last_report), time.time()
                )
            self.send(self._core.on_rank_ended, key, rank, None if failure is None else Failure(*failure))

    async def _end_after_last_reports(
        self, key: int, generation: int, rank: int, failure: Failure | None
    ) -> None:
        """Tell the core of a crash only after the rank's last reports, which the news can overtake."""
        identity, quiet_rounds = (key, generation, rank), 0
        with contextlib.suppress(ActorrtError):
            while quiet_rounds < 2:  # One to read what is still in its socket, and one to run that.
                self._silent_dead_ranks.add(identity)
                await self._host.catch_up()
                quiet_rounds = quiet_rounds + 1 if identity in self._silent_dead_ranks else 0
        self._silent_dead_ranks.discard(identity)
        self.send(self._core.on_rank_ended, key, rank, failure)

    def _cancel_alarm(self, key: int) -> None:
        if alarm := self._alarms.pop(key, None):
            alarm.cancel()

    def _on_commit_ended(self, command: commands.CommitCheckpoint, future: asyncio.Future[None]) -> None:
        if future.cancelled():
            return
        error = future.exception()
        if isinstance(error, ObjectLost):
            self.send(self._core.on_commit_ended, command.gang, STATE_LOST)
        elif isinstance(error, OSError) and error.errno in _DISK_ERRORS:
            self._halt(error)
        else:
            if (
                error is not None and command.state and command.gang not in self._ranks
            ):  # No rank may fail of it.
                self.on_notice(f"The state of {command.name} could not be stored: {error}")
            self.send(self._core.on_commit_ended, command.gang, None if error is None else _as_failure(error))


def _as_failure(error: BaseException) -> Failure:
    notes = "\n".join(getattr(error, "__notes__", ()))
    return Failure(
        type(error).__name__,
        str(error),
        notes,
        pack_exception(error),
        isinstance(error, ActorDied) and error._blameless,
    )
