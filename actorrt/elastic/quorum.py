"""Which replica groups train together, as a synchronous state machine. `quorum_protocol.py` has the terms.

The controller hears nothing of an exchange that goes well. When a quorum ends, it collects every live rank's
status. The exchange that was under way counts if any rank had completed it.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from actorrt.elastic.quorum_protocol import Call, Quorum, Status
from actorrt.gang.control.commands import Outbox
from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.messages import PEER_ENDED

FAILURES_IN_A_ROW_MAX = 3
EXCHANGE_S_MAX = 600.0  # With no deadline of the user's.
WAITING_S = 1.0  # How long a rank counts as waiting in an exchange, after it has said so.


class _Question(NamedTuple):
    ticket: int
    group: int
    rank: int
    exchanges: int


@dataclass
class _Current:
    id: int
    step: int
    sizes: dict[int, int]  # Of its groups that are still live.
    iterations: dict[int, int] = field(default_factory=dict)  # The highest reported, by exchanges made.
    has_newcomer: bool = False  # Whether its ranks are being told that a group waits to join.
    has_ended: bool = False
    has_failed: bool = False
    is_decided: bool = False
    furthest: Status = field(default_factory=Status)
    heard: set[tuple[int, int]] = field(default_factory=set)  # The groups and ranks whose status is known.
    watchers: list[int] = field(default_factory=list)  # Tickets.
    questions: list[_Question] = field(default_factory=list)
    all_waited_s: float = 0.0

    @property
    def ranks(self) -> set[tuple[int, int]]:
        return {(group, rank) for group, size in self.sizes.items() for rank in range(size)}

    @property
    def iteration(self) -> int:
        """The highest that any of its groups has reported.

        A group may complete an exchange, report, and die before it gives its status. The others then repeat
        that exchange, and must report it under the same iteration, or the history would have it twice.
        """
        counted = self.furthest.exchanges if self.is_decided else math.inf
        return max((it for exchanges, it in self.iterations.items() if exchanges <= counted), default=0)

    def note_iteration(self, iteration: int, exchanges: int) -> None:
        self.iterations[exchanges] = max(iteration, self.iterations.get(exchanges, 0))
        if len(self.iterations) > 2:  # Only the last exchange can be in doubt.
            oldest = self.iterations.pop(min(self.iterations))
            self.note_iteration(oldest, min(self.iterations))

    def outcome(self, exchanges: int) -> bytes | None:
        return self.furthest.result if self.furthest.exchanges > exchanges else None


class QuorumCoordinator:
    """A call is answered with a `Quorum`, an error's text, or None if there is no more to do."""

    def __init__(self, outbox: Outbox, least: int) -> None:
        self.is_complete = False  # A group that held the model has finished.
        self._outbox = outbox
        self._least = least
        self._live: dict[int, int] = {}  # Each group's size.
        self._saved_iteration = 0
        self._finished_count = 0
        self._departed: dict[int, _Current] = {}  # Groups that have left a quorum, perhaps by finishing.
        self._calls: dict[int, dict[int, tuple[int, Call]]] = {}  # By group and rank, with their tickets.
        self._current = _Current(0, 0, {}, has_ended=True, is_decided=True)
        self._waiting_s: dict[tuple[int, int], float] = {}  # For how much longer each rank counts as waiting.
        self._failures = 0
        self._error = ""

    @property
    def members(self) -> Collection[int]:
        """The live groups of the latest quorum."""
        return self._current.sizes.keys()

    @property
    def lacks_the_model(self) -> bool:
        """Whether every live group waits for a state that only a newer checkpoint than its own has."""
        ready = self._ready()
        is_all_ready = bool(ready) and len(ready) == len(self._live)
        return is_all_ready and not (self.is_complete or self._sources(ready))

    def update(self, live: Mapping[int, int], finishing: Collection[int], saved_iteration: int) -> None:
        """Take the live groups' sizes.

        `finishing` groups have come to their end with no known failure. `saved_iteration` is that of the
        latest checkpoint. If no group has the model, only one that has come that far may supply it.
        """
        gone, current = self._live.keys() - live.keys(), self._current
        self._live, self._finished_count, self._saved_iteration = dict(live), len(finishing), saved_iteration
        self._answer_all(sorted(gone & self._calls.keys()), PEER_ENDED)
        departed = self._departed | dict.fromkeys(current.sizes.keys() & gone, current)
        self._departed = {group: quorum for group, quorum in departed.items() if group not in live}
        self.is_complete = not self._departed.keys().isdisjoint(finishing)
        if gone:
            self._failures = 0
        if gone & current.sizes.keys():
            current.sizes = {group: size for group, size in current.sizes.items() if group in live}
            self._end_quorum()
        self._convene()

    def on_call(self, group: int, rank: int, ticket: int, call: Call) -> None:
        if group in self._live:
            self._calls.setdefault(group, {})[rank] = ticket, call
            self._convene()
        else:
            self._outbox.reply(ticket, PEER_ENDED)

    def answer(self, group: int, rank: int, ticket: int, question: list[Any]) -> bool:
        """Take a rank's question about its quorum. Returns False for any other."""
        match question:
            case ["watch", quorum_id, knows_of_newcomer]:
                self.on_watch(ticket, quorum_id, knows_of_newcomer)
            case ["status", quorum_id, status, error]:
                self.on_status(group, rank, quorum_id, Status(*status), error)
                self._outbox.reply(ticket)
            case ["outcome", quorum_id, exchanges]:
                self.on_outcome_asked(group, rank, ticket, quorum_id, exchanges)
            case ["leaving", *last_report]:  # Its last round may close only after the others have met again.
                self.on_reported(group, *last_report)
                self._outbox.reply(ticket)
            case ["waiting"]:
                self.on_waiting(group, rank)
                self._outbox.reply(ticket)
            case _:
                return False
        return True

    def on_watch(self, ticket: int, quorum_id: int, knows_of_newcomer: bool) -> None:
        """Answer True when a group waits to join the quorum, and False when the quorum has ended."""
        current = self._current
        if quorum_id != current.id or current.has_ended:
            self._outbox.reply(ticket, False)
        elif current.has_newcomer and not knows_of_newcomer:
            self._outbox.reply(ticket, True)
        else:
            current.watchers.append(ticket)

    def on_status(self, group: int, rank: int, quorum_id: int, status: Status, error: str | None) -> None:
        """A rank makes no more exchanges in this quorum, which ends it for all."""
        current = self._current
        if quorum_id != current.id:
            return
        current.heard.add((group, rank))
        if not current.is_decided and status.exchanges > current.furthest.exchanges:
            current.furthest = status
        self._end_quorum(error)

    def on_outcome_asked(self, group: int, rank: int, ticket: int, quorum_id: int, exchanges: int) -> None:
        """Answer with the result of the exchange that this rank was in, or None if that does not count."""
        if quorum_id == self._current.id:
            self._current.questions.append(_Question(ticket, group, rank, exchanges))
            self._decide()
        else:  # A rank of its group has left, and the other groups have gone on.
            left = self._departed.get(group)
            self._outbox.reply(ticket, left.outcome(exchanges) if left and left.id == quorum_id else None)

    def on_reported(self, group: int, iteration: int, after_exchange: Sequence[int] | None) -> None:
        """One group may report more than others, as when it is warned. The next quorum counts on from it."""
        if group in self._current.sizes:
            quorum_id, exchanges = after_exchange or (None, 0)
            self._current.note_iteration(iteration, exchanges if quorum_id == self._current.id else 0)

    def on_waiting(self, group: int, rank: int) -> None:
        self._waiting_s[group, rank] = WAITING_S

    def on_tick(self, limit_s: float | None) -> None:
        """End a quorum whose groups all wait for each other, as when the network between them fails."""
        self._waiting_s = {rank: left_s - TICK_S for rank, left_s in self._waiting_s.items() if left_s > 0}
        current = self._current
        # A rank that did get the result may be waiting anywhere: for the next quorum, or for its own group.
        waiting = self._calls.keys() | {group for group, _ in self._waiting_s}
        is_stuck = self._waiting_s and not current.has_ended and current.sizes.keys() <= waiting
        current.all_waited_s = current.all_waited_s + TICK_S if is_stuck else 0.0
        if current.all_waited_s > (limit_s or EXCHANGE_S_MAX):
            self._end_quorum(f"an exchange did not finish within {current.all_waited_s:.0f} s.")

    def waiting_ranks(self, group: int) -> Collection[int]:
        asking = [(question.group, question.rank) for question in self._current.questions]
        in_exchange = {rank for other, rank in (*self._waiting_s, *asking) if other == group}
        return in_exchange.union(self._calls.get(group, ()))

    def awaits(self, group: int) -> bool:
        """Whether other groups may be waiting for this one."""
        members = self._current.sizes
        if self._waiting_s or self._current.questions:
            return group in members
        are_enough = members and len(members) + self._finished_count >= self._least
        return bool(self._calls) and group in (members if are_enough else self._live)

    # Ending a quorum

    def _end_quorum(self, error: str | None = None) -> None:
        current = self._current
        if error is not None and not current.has_failed:
            current.has_failed, self._error, self._failures = True, error, self._failures + 1
        current.has_ended = True
        self._tell_watchers(False)
        self._decide()

    def _tell_watchers(self, answer: bool) -> None:
        while self._current.watchers:
            self._outbox.reply(self._current.watchers.pop(), answer)

    def _decide(self) -> None:
        current = self._current
        is_enough = len(current.heard) >= sum(current.sizes.values())
        current.is_decided = current.is_decided or (is_enough and current.heard >= current.ranks)
        while current.is_decided and current.questions:
            question = current.questions.pop()
            self._outbox.reply(question.ticket, current.outcome(question.exchanges))

    # Forming a quorum

    def _ready(self) -> dict[int, Call]:
        """The groups whose ranks have all called, each with its first rank's call."""
        calls = sorted(self._calls.items())
        return {group: by_rank[0][1] for group, by_rank in calls if len(by_rank) == self._live[group]}

    def _sources(self, ready: dict[int, Call]) -> list[int]:
        if holders := [group for group, call in ready.items() if call.has_model]:
            return holders
        outdated = {group for group, call in ready.items() if call.iteration < self._saved_iteration}
        if outdated == ready.keys():
            return []
        steps = {group: it.step for group, it in ready.items() if not (it.restores and group in outdated)}
        return [group for group, step in steps.items() if step == max(steps.values())]

    def _convene(self) -> None:
        ready, current = self._ready(), self._current
        if not ready:
            return
        if not ready.keys() >= current.sizes.keys():
            if not (current.has_ended or ready.keys() <= current.sizes.keys()):
                current.has_newcomer = True
                self._tell_watchers(True)
            return
        holders = {group: call for group, call in ready.items() if call.has_model}
        if not holders and self.is_complete:
            self._answer_all(list(ready), None)
        elif not holders and (len(ready) < len(self._live) or not self._sources(ready)):
            return
        elif self._has_failed_too_often(ready):
            # If the trouble came with new groups, only those fail, and the others keep the model.
            failing = [group for group in current.sizes if group not in holders] or list(ready)
            self._answer_all(failing, f"The replica groups cannot exchange their tensors: {self._error}")
        elif not all(call.admits for call in holders.values()):
            self._begin_quorum(holders)
        elif len(ready) + self._finished_count >= self._least or self.is_complete:  # Then none will start.
            self._begin_quorum(ready)

    def _has_failed_too_often(self, ready: dict[int, Call]) -> bool:
        has_advanced = max(call.step for call in ready.values()) > self._current.step
        is_too_often = self._failures >= FAILURES_IN_A_ROW_MAX and not has_advanced
        if has_advanced or is_too_often or not self._current.has_failed:
            self._failures = 0
        return is_too_often

    def _answer_all(self, groups: list[int], answer: str | None) -> None:
        for group in groups:
            for ticket, _ in self._calls.pop(group).values():
                self._outbox.reply(ticket, answer)

    def _begin_quorum(self, ready: dict[int, Call]) -> None:
        sizes = {group: self._live[group] for group in ready}
        first = next(iter(ready.values()))
        # Equal groups may shard a model alike. Unequal ones can only have all of it on every rank.
        is_sharded = first.is_sharded and len(set(sizes.values())) == 1
        if clash := self._layout_clash(ready, is_sharded):
            self._answer_all(list(ready), f"The replica groups passed different tensors ({clash}).")
            return
        sources = self._sources(ready)
        step = max(ready[group].step for group in sources)
        iteration = max(ready[group].iteration for group in sources)
        has_model, earlier = ready[sources[0]].has_model, self._current
        if has_model:
            iteration = max(iteration, earlier.iteration)
        if earlier.has_ended or earlier.has_newcomer or earlier.sizes != sizes:
            self._tell_watchers(False)
            for question in earlier.questions:  # Only ranks of groups that have gone can be left.
                self._outbox.reply(question.ticket, earlier.outcome(question.exchanges))
            self._current = _Current(earlier.id + 1, step, sizes)
        self._waiting_s.clear()
        places = [place for place, group in enumerate(ready) if group in sources]
        shared = places, has_model, is_sharded, step, iteration, first.host, first.port
        for place, group in enumerate(ready):
            for ticket, _ in self._calls.pop(group).values():
                self._outbox.reply(ticket, Quorum(self._current.id, list(sizes.values()), place, *shared))

    def _layout_clash(self, groups: Collection[int], is_sharded: bool) -> str | None:
        lanes: dict[int, dict[str, int]] = {}  # The layouts of ranks that sum together, each with a group.
        for group in groups:
            for rank, (_, call) in self._calls[group].items():
                lanes.setdefault(rank if is_sharded else 0, {}).setdefault(call.layout, group)
        clash = next((layouts for layouts in lanes.values() if len(layouts) > 1), {})
        return "; ".join(f"group {group}: {layout}" for layout, group in clash.items()) or None
