"""The base of every core that owns gangs. It passes each event to its gang, and acts on the result."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

from actorrt.gang.control.commands import Outbox, ResumeRank
from actorrt.gang.control.commits import Commits
from actorrt.gang.control.core import Gang
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.control.rounds import Round
from actorrt.gang.control.stalls import StallWatch
from actorrt.gang.messages import NO_WAIT, STOP, Failure, Report, unpack_report
from actorrt.gang.plain_metrics import check_round
from actorrt.gang.topology import Slot


class GangOwner(ABC):
    """Its `on_` methods are the events that the driver sends. `key` names a gang."""

    expects_progress = True  # Whether the user gets a notice when a gang is quiet for long.

    def __init__(self) -> None:
        self.outbox = Outbox()
        self._gangs: dict[int, Gang] = {}
        self._left_commits: dict[int, Commits] = {}  # By gangs that have ended, with states still in memory.
        self.stalls = StallWatch(self._gangs, self.outbox)

    @abstractmethod
    def on_placed(self, key: int, generation: int) -> None: ...

    @abstractmethod
    def on_commit_ended(self, key: int, failure: Failure | None) -> None: ...

    @abstractmethod
    def on_rank_ended(self, key: int, rank: int, failure: Failure | None) -> None: ...

    @abstractmethod
    def on_alarm(self, key: int) -> None: ...

    @abstractmethod
    def _on_round(self, gang: Gang, closed: Round, now_s: float) -> None:
        """Journal a round, and `decide` on it."""

    def _compared_metrics(self, key: int) -> Iterable[str]:
        """The metrics that the run decides by. A gang that reports anything but a number for one fails."""
        return ()

    def _take_round(self, gang: Gang, closed: Round, now_s: float) -> None:
        metrics = closed.reports[0].metrics
        if failure := check_round(metrics, closed.iteration, self._compared_metrics(gang.key)):
            gang.fail(failure, retry=False)
        else:
            self._on_round(gang, closed, now_s)

    def note_part_time(self, gang: DistributedGang, rank: int, seconds_per_part: float) -> None:
        gang.own_times.add(gang.key, rank, seconds_per_part, "part")

    def is_at_rest(self) -> bool:
        return not self.is_storing and all(gang.is_at_rest for gang in list(self._gangs.values()))

    @property
    def has_unstored_states(self) -> bool:
        return self.is_storing or any(it.state for gang in self._gangs.values() for it in gang.commits.queue)

    @property
    def is_storing(self) -> bool:
        """Whether the state of a gang that has ended is still being written."""
        return any(commits.queue for commits in list(self._left_commits.values()))

    def on_reports(self, key: int, generation: int, rank: int, reports: list[Report], now_s: float) -> None:
        """One rank's reports that were read together."""
        for report in reports:
            self.on_report(key, generation, rank, report, now_s)

    def on_report(self, key: int, generation: int, rank: int, report: Report, now_s: float) -> None:
        if (gang := self._gangs.get(key)) is None:
            if report.wait != NO_WAIT:
                self.outbox.commands.append(ResumeRank(key, generation, rank, STOP))
        elif closed := gang.on_report(generation, rank, report):
            self._take_round(gang, closed, now_s)

    def on_question(
        self, key: int, generation: int, rank: int, ticket: int, question: list[Any], now_s: float
    ) -> None:
        """Answer a rank of a distributed gang with a `Reply`. A rank that is being killed may get none."""
        if question[0] == "incomplete":  # A lone rank may say this too.
            if key in self._gangs:
                self._gangs[key].incomplete_shards.add(question[1])
            self.outbox.reply(ticket)
        elif question[0] in ("room", "restored"):
            if (asker := self._gangs.get(key)) is None or asker.generation != generation:
                self.outbox.reply(ticket)
            elif question[0] == "room":
                asker.on_room_asked(rank, ticket, question[1])
            else:
                asker.on_restored_asked(ticket)
        elif gang := self._distributed(key, generation):
            self._answer(gang, rank, ticket, question, now_s)

    def on_state_copied(self, key: int, state_id: str, has_copy: bool) -> None:
        if gang := self._gangs.get(key):
            gang.on_state_copied(state_id, has_copy)
        elif commits := self._left_commits.get(key):
            commits.on_copied(state_id, has_copy)

    def on_slots(self, key: int, generation: int, slots: Sequence[Slot]) -> None:
        """What the shell reserved for one generation: first in rank order, then at each change."""
        if gang := self._distributed(key, generation):
            gang.slots = gang.slots or slots
            gang.on_slots(slots)

    def on_stacks(
        self, key: int, generation: int, message: str, rank: int, stacks: str, odd: Sequence[int] = ()
    ) -> None:
        if gang := self._distributed(key, generation):
            gang.on_stacks(message, rank, stacks, odd)

    def on_stall_shown(self, key: int, generation: int, odd: list[int], stacks: str) -> None:  # noqa: B027
        """The user has been shown these stacks, in which the `odd` ranks differ from the rest."""

    def on_tick(self) -> None:
        for gang in self._gangs.values():
            if isinstance(gang, DistributedGang):
                gang.on_tick()

    def _distributed(self, key: int, generation: int) -> DistributedGang | None:
        gang = self._gangs.get(key)
        return gang if isinstance(gang, DistributedGang) and gang.generation == generation else None

    def _answer(
        self, gang: DistributedGang, rank: int, ticket: int, question: list[Any], now_s: float
    ) -> None:
        match question:
            case ["meet", offer]:
                gang.on_arrival(rank, ticket, offer)
            case ["done", failure, last_report, lingers]:
                failure = None if failure is None else Failure(*failure)
                last_report = None if last_report is None else unpack_report(last_report)
                if closed := gang.on_rank_done(rank, ticket, failure, last_report, lingers):
                    self._take_round(gang, closed, now_s)
            case ["progress"]:
                gang.note_progress(rank)
                self.outbox.reply(ticket)
            case ["stepped", step, part_s]:
                gang.note_steps(rank, step)
                if part_s is not None:
                    self.note_part_time(gang, rank, part_s)
                self.outbox.reply(ticket)
            case ["no_retry"]:
                gang.may_retry = False
                self.outbox.reply(ticket)
            case ["pulse", has_collectives, own_share]:
                gang.on_pulse(rank, has_collectives, own_share)
                self.outbox.reply(ticket)
            case ["warned"]:
                gang.warn()
                self.outbox.reply(ticket)
            case _:
                raise AssertionError(f"a rank asked {question[0]!r}")
