"""Which replica groups average together, as a synchronous state machine.

A rank calls, is given its part in an exchange, and votes on how that went. Only an exchange on which
all have voted well counts; after any other, the ranks that are left call again.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from actorrt.gang.control.commands import Outbox
from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.messages import PEER_ENDED

FAILURES_IN_A_ROW_MAX = 3
EXCHANGE_S_MAX = 600.0  # With no deadline of the user's.


class AverageCall(NamedTuple):
    ticket: int
    step: int
    iteration: int
    layout: str  # Of its tensors.
    host: str  # Where it serves a store.
    port: int


class Part(NamedTuple):
    """One rank's part in an exchange. The ranks of a lane sum their tensors, each times its weight."""

    exchange: int
    lane: str  # The same for as long as its process group can be used again.
    position: int
    size: int
    host: str
    port: int
    weight: float
    step: int
    iteration: int


@dataclass
class _Exchange:
    number: int
    sizes: dict[int, int]  # By group.
    votes: int = 0
    waited_s: float = 0.0  # Since the first vote.
    waiting: list[int] = field(default_factory=list)  # Tickets.


class Quorum:
    """A call is answered with a `Part`, with the text of an error, or with None if there is no more to do."""

    def __init__(self, outbox: Outbox, least: int) -> None:
        self.is_complete = False  # A group that held the model has finished.
        self._outbox = outbox
        self._least = least
        self._live: dict[int, int] = {}  # Each group's size.
        self._finished_count = 0
        self._members: set[int] = set()  # Those that hold the model.
        self._departed: set[int] = set()  # Members that have ended, perhaps by finishing.
        self._calls: dict[int, dict[int, AverageCall]] = {}
        self._exchange: _Exchange | None = None
        self._exchanges = self._committed = self._epoch = self._failures = 0
        self._error = ""

    def update(self, live: Mapping[int, int], finishing: Collection[int]) -> None:
        """Take the live groups' sizes, and the groups that have come to their end with no known failure."""
        gone = self._live.keys() - live.keys()
        self._live, self._finished_count = dict(live), len(finishing)
        self._answer_all(sorted(gone & self._calls.keys()), PEER_ENDED)
        self._departed = (self._departed | (self._members & gone)) - live.keys()
        self._members -= gone
        self.is_complete = not self._departed.isdisjoint(finishing)
        if gone:
            self._epoch, self._failures = self._epoch + 1, 0
        if self._exchange and gone & self._exchange.sizes.keys():
            self._end_exchange(False)
        self._convene()

    def on_call(self, group: int, rank: int, call: AverageCall) -> None:
        if group in self._live:
            self._calls.setdefault(group, {})[rank] = call
            self._convene()
        else:
            self._outbox.reply(call.ticket, PEER_ENDED)

    def on_vote(self, number: int, error: str | None) -> list[int]:
        """Returns the groups of the exchange, if this vote makes it count."""
        if (exchange := self._exchange) is None or exchange.number != number:
            return []
        exchange.votes += 1
        if error is not None:
            self._error, self._failures = error, self._failures + 1
            self._end_exchange(False)
        elif exchange.votes == sum(exchange.sizes.values()):
            self._end_exchange(True)
            return list(exchange.sizes)
        return []

    def on_tick(self, limit_s: float | None) -> None:
        """Time out an exchange. torch cannot do so for a rank that freezes just before its vote."""
        if (exchange := self._exchange) and exchange.votes:
            exchange.waited_s += TICK_S
            if exchange.waited_s > (limit_s or EXCHANGE_S_MAX):
                self.on_vote(exchange.number, f"a rank did not finish within {exchange.waited_s:.0f} s.")

    def on_outcome_asked(self, number: int, ticket: int) -> None:
        if self._exchange and self._exchange.number == number:
            self._exchange.waiting.append(ticket)
        else:
            self._outbox.reply(ticket, number == self._committed)

    def waiting_ranks(self, group: int) -> Collection[int]:
        if self._exchange and group in self._exchange.sizes:
            return range(self._exchange.sizes[group])
        return self._calls.get(group, {}).keys()

    def awaits(self, group: int) -> bool:
        are_enough = self._members and len(self._members) + self._finished_count >= self._least
        return bool(self._calls) and group in (self._members if are_enough else self._live)

    def _convene(self) -> None:
        ready = sorted(group for group, calls in self._calls.items() if len(calls) == self._live[group])
        if self._exchange or not ready:
            return
        if self.is_complete and not self._members:
            self._answer_all(ready, None)
        elif not set(ready).issuperset(self._members or self._live):
            return
        elif self._failures >= FAILURES_IN_A_ROW_MAX:
            self._failures = 0
            self._answer_all(ready, f"The replica groups cannot exchange their tensors: {self._error}")
        elif len(ready) + self._finished_count >= self._least:
            self._begin_exchange(ready)

    def _answer_all(self, groups: list[int], answer: str | None) -> None:
        for group in groups:
            for call in self._calls.pop(group).values():
                self._outbox.reply(call.ticket, answer)

    def _begin_exchange(self, groups: list[int]) -> None:
        sizes = {group: self._live[group] for group in groups}
        # Equal groups may shard a model alike. Unequal ones can only have all of it on every rank.
        are_equal = len(set(sizes.values())) == 1
        lanes: dict[int, list[tuple[int, AverageCall]]] = {}
        for group in groups:
            for rank, call in sorted(self._calls[group].items()):
                lanes.setdefault(rank if are_equal else 0, []).append((group, call))
        if clash := next((lane for lane in lanes.values() if len({c.layout for _, c in lane}) > 1), None):
            layouts = "; ".join(dict.fromkeys(f"group {group}: {call.layout}" for group, call in clash))
            self._answer_all(groups, f"The replica groups passed different tensors ({layouts}).")
            return
        firsts = {group: self._calls.pop(group)[0] for group in groups}
        step = max(firsts[group].step for group in self._members or groups)
        givers = self._members or {group for group in groups if firsts[group].step == step}
        iteration = max(firsts[group].iteration for group in givers)
        self._epoch += self._members != set(groups)
        self._exchanges += 1
        for number, lane in lanes.items():
            size = len(lane) if len(groups) > 1 else 1
            for position, (group, call) in enumerate(lane):
                weight = (group in givers) / len(givers) / (1 if are_equal else sizes[group])
                name, (*_, host, port) = f"{self._epoch}/{number}", lane[0][1]
                caught_up = 0 if group in givers else iteration
                part = Part(self._exchanges, name, position, size, host, port, weight, step, caught_up)
                self._outbox.reply(call.ticket, part)
        self._exchange = _Exchange(self._exchanges, sizes)
        if len(groups) == 1:
            self._end_exchange(True)

    def _end_exchange(self, counts: bool) -> None:
        exchange, self._exchange = self._exchange, None
        assert exchange is not None
        if counts:
            self._members, self._committed, self._failures = set(exchange.sizes), exchange.number, 0
        else:
            self._epoch += 1
        for ticket in exchange.waiting:
            self._outbox.reply(ticket, counts)
