"""A launched job as a state machine: one elastic group, in which each slot is an agent with its workers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.messages import PREEMPTED, Failure
from actorrt.gang.rpc import Endpoint
from actorrt.gang.topology import Slot
from actorrt.runs.elastic import RESIZED, ElasticCore, ElasticPlan
from actorrt.runs.elastic_ledger import ElasticLedger


class Agent(NamedTuple):
    """What the controller knows of an agent: enough to start its workers as that agent would."""

    node_id: str
    job: str
    endpoint: Endpoint
    profile: tuple[bytes, dict[str, str]]
    kind: str
    preload: list[str]
    rank_variables: list[dict[str, str]]
    role: str
    node_rank: int | None
    master_addr: str
    shutdown_timeout_s: float
    # What it saw of this job under an earlier head.
    generation: int
    failures: int
    group_rank: int | None


@dataclass(frozen=True, kw_only=True)
class LaunchPlan(ElasticPlan):
    run_id: str
    last_call_s: float


class LaunchCore(ElasticCore):
    _plan: LaunchPlan

    def __init__(self, plan: LaunchPlan, ledger: ElasticLedger, clock: Callable[[], float]) -> None:
        super().__init__(plan, ledger, clock)
        self.agents: dict[str, Agent] = {}  # By node.
        self.placed: dict[str, Agent] = {}  # Of the latest generation. One may go before its ranks start.
        self.leaving: set[str] = set()
        self._last_call_s = plan.last_call_s
        self._first_generation = math.inf  # Of those that this controller has begun.

    @property
    def present_count(self) -> int:
        """Unlike slots, which may be dealt only once there are enough."""
        return len(self.agents.keys() - self.leaving)

    @property
    def is_winding_down(self) -> bool:
        """Whether ranks that were given notice have yet to end."""
        return any(gang.is_warned for gang in self._gangs.values())

    def on_all_slots(self, slots: Sequence[Slot], shortage: str | None) -> None:
        super().on_all_slots(slots, None)  # Agents may always come, so a shortage is only a wait.

    def on_agent(self, agent: Agent) -> None:
        self.agents[agent.node_id] = agent
        if agent.failures > self.ledger.failures or agent.generation > self.ledger.last_generation(0):
            self._record(["carried", 0, agent.generation, agent.failures])
            self._last_call_s = 0
        self._go_on()

    def on_agent_leaving(self, node_id: str) -> None:
        """It signals its own workers. The others go on until those have ended, in case all save together."""
        self.leaving.add(node_id)
        if (gang := self._gangs.get(0)) and any(slot.node_id == node_id for slot in gang.slots):
            gang.give_notice()
            self._end_once_left()

    def on_agent_gone(self, node_id: str) -> None:
        self.on_agent_leaving(node_id)
        self.agents.pop(node_id, None)
        self._is_closing |= not self.agents

    def on_rank_ended(self, key: int, rank: int, failure: Failure | None) -> None:
        if failure is not None and not failure.blameless:  # A script's exit status counts to the very end.
            self._gangs[key].on_exit_failed(rank, failure)
        super().on_rank_ended(key, rank, failure)
        self._end_once_left()

    def on_tick(self) -> None:
        for gang in self._gangs.values():
            gang.on_tick()
        plan, is_waiting = self._plan, bool(self.agents and self._waiting_groups())
        is_short = len(self._usable_slots()) < plan.least
        if is_waiting and not is_short:
            self._last_call_s -= TICK_S
            self._go_on()
        self._short_for_s = self._short_for_s + TICK_S if is_waiting and is_short else 0.0
        count = f"{self.present_count} of the {plan.least} agents that it needs"
        if self._short_for_s > plan.node_wait_s:
            self._give_up(f"After {plan.node_wait_s:g} s it has only {count}.", self._last_failure)
        elif self._short_for_s and self._last_failure and not plan.max_failures and plan.least == plan.most:
            self._give_up(f"It is down to {count}, and --max-restarts is 0.", self._last_failure)

    def _answer(
        self, gang: DistributedGang, rank: int, ticket: int, question: list[Any], now_s: float
    ) -> None:
        super()._answer(gang, rank, ticket, question, now_s)
        self._end_once_left()

    def _end_once_left(self) -> None:
        if (gang := self._gangs.get(0)) and gang.is_warned and self.leaving:
            at_work = {gang.slots[rank].node_id for rank in gang.ranks_at_work}
            was_left = any(slot.node_id in self.leaving for slot in gang.slots)
            if was_left and at_work and at_work.isdisjoint(self.leaving):
                gang.fail(gang.failure or PREEMPTED)

    def _usable_slots(self) -> list[Slot]:
        return [
            s
            for s in self._slots
            if s.node_id in self.agents and not (s.draining or s.node_id in self.leaving)
        ]

    def _free_slots(self) -> list[Slot]:
        free = [] if self._gangs else self._usable_slots()
        if self._last_call_s > 0 and len(free) < self._plan.most:
            return []
        return sorted(free, key=lambda slot: self._precedence(self.agents[slot.node_id]))

    def _precedence(self, agent: Agent) -> float:
        """Those who outlived an earlier head keep their order. Ties go by who has had a slot longest."""
        if agent.node_rank is not None:
            return agent.node_rank
        if agent.group_rank is not None and agent.generation < self._first_generation:
            return agent.group_rank
        return math.inf

    def _go_on(self) -> None:
        super()._go_on()
        # As under torchrun, a newcomer waits for no checkpoint: the script may keep its own.
        gang = self._gangs.get(0)
        if (
            gang
            and gang.is_working
            and len(self._usable_slots()) > len({slot.node_id for slot in gang.slots})
        ):
            gang.fail(RESIZED)

    def _begin(self, group: int, slots: Sequence[Slot]) -> None:
        self._last_call_s = 0
        self._first_generation = min(self._first_generation, self.ledger.last_generation(group) + 1)
        self.placed = {slot.node_id: self.agents[slot.node_id] for slot in slots}
        super()._begin(group, [slot for slot in slots for _ in self.agents[slot.node_id].rank_variables])

    def _why_spent(self) -> str:
        return f"That was failure {self.ledger.failures}, with --max-restarts {self._plan.max_failures}."
