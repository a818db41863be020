"""The policies of a launch: one elastic group, in which each slot is an agent with its workers."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from actorrt.elastic.policies import ElasticPlan, FailurePolicy, GiveUp, GroupsView, ScalingPolicy
from actorrt.elastic.timeline import Attempt
from actorrt.gang.control.stragglers import TICK_S
from actorrt.gang.rpc import Endpoint
from actorrt.gang.topology import Slot
from actorrt.runs.core import RestartBudget


class Agent(NamedTuple):
    """What the controller knows of an agent: enough to start its workers as that agent would."""

    node_id: str
    session_id: str
    endpoint: Endpoint
    profile: tuple[bytes, dict[str, str]]
    kind: str
    preload: list[str]
    rank_variables: list[dict[str, str]]
    role: str
    node_rank: int | None
    master_addr: str
    shutdown_timeout_s: float
    # What it saw of this launch under an earlier head.
    generation: int = -1
    failures: int = 0
    group_rank: int | None = None


@dataclass(frozen=True, kw_only=True)
class LaunchPlan(ElasticPlan):
    run_id: str
    last_call_s: float
    earlier_call_id: str | None = None  # Of the controller that its agent has lost, if any.


class LaunchFailures(FailurePolicy):
    counts_exit_status = True  # As under torchrun.

    def __init__(self, plan: LaunchPlan) -> None:
        super().__init__(RestartBudget(plan.max_failures, "--max-restarts "))


class LaunchScaling(ScalingPolicy):
    def __init__(self, plan: LaunchPlan) -> None:
        super().__init__(plan)
        self.agents: dict[str, Agent] = {}  # By node, without those that are leaving.
        self.assigned: dict[str, Agent] = {}  # Of the latest generation. One may go before its ranks start.
        self._last_call_s = plan.last_call_s
        self._first_generation = math.inf  # Of those that this controller has begun.

    def admit(self, agent: Agent, last: Attempt | None) -> None:
        """Take in an agent. The `last` attempt supplies its rank, if it never heard of that attempt."""
        if last and agent.generation < last.generation and agent.node_id in last.node_ids:
            agent = agent._replace(group_rank=list(dict.fromkeys(last.node_ids)).index(agent.node_id))
        self.agents[agent.node_id] = agent

    def assign(self, view: GroupsView) -> dict[int, list[Slot]]:
        free, generation = self._usable(view), view.ledger.last_generation(0)
        if any(agent.generation >= 0 for agent in self.agents.values()):  # It was under way already.
            self._last_call_s = 0
        enough = self._plan.most if self._last_call_s > 0 else self._plan.least
        if not view.waiting or len(free) < enough:
            return {}
        free.sort(key=lambda slot: self._precedence(self.agents[slot.node_id]))
        self._last_call_s, self._first_generation = 0, min(self._first_generation, generation + 1)
        self.assigned = {slot.node_id: self.agents[slot.node_id] for slot in free}
        return {0: [slot for slot in free for _ in self.agents[slot.node_id].rank_variables]}

    def resize(self, view: GroupsView, *, has_just_saved: bool) -> int | None:
        """As under torchrun, a newcomer waits for no checkpoint: the script may keep its own."""
        return 0 if 0 in view.gangs and view.gangs[0].is_working and self._usable(view) else None

    def awaited(self, view: GroupsView) -> str | None:
        if not (view.waiting and self.agents):
            return None
        if len(self.agents) < self._plan.least:
            return f"Waiting for agents: it has {len(self.agents)} of the {self._plan.least} that it needs."
        return view.ledger.shortage and "It has enough agents, and starts after a last call for more."

    def on_tick(self, view: GroupsView) -> GiveUp | None:
        plan, is_waiting = self._plan, bool(self.agents and view.waiting)
        is_short = len(self._usable(view)) < plan.least
        if is_waiting and not is_short:
            self._last_call_s -= TICK_S
        needed = f"of the {plan.least} agents that it needs"
        if self._has_waited_too_long(is_waiting and is_short):
            return GiveUp(
                f"After {plan.node_wait_s:g} s the launch has only {len(self.agents)} {needed}.",
                view.last_failure,
            )
        if self._short_for_s and view.last_failure and not plan.max_failures and plan.least == plan.most:
            left = len(self._usable(view))  # A killed agent is listed for longer than its node is.
            return GiveUp(
                f"The launch is down to {left} {needed}, and --max-restarts is 0.", view.last_failure
            )
        return None

    def _usable(self, view: GroupsView) -> list[Slot]:
        return [slot for slot in view.free if slot.node_id in self.agents]

    def _precedence(self, agent: Agent) -> float:
        """Agents that outlived an earlier head keep their order. Ties go to the one that came first."""
        if agent.node_rank is not None:
            return agent.node_rank
        if agent.group_rank is not None and agent.generation < self._first_generation:
            return agent.group_rank
        return math.inf
