"""The controller of a launch. Agents check in with it, and it lives for as long as one of them does."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from actorrt.actors.client import session
from actorrt.actors.client.handle import current_actor
from actorrt.actors.client.nodes import nodes
from actorrt.actors.client.one_shot import OneShot, start_one_shot
from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.actors.client.spawning import kill, options
from actorrt.elastic.controller import ElasticController
from actorrt.elastic.core import ElasticCore
from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.timeline import Attempt
from actorrt.gang.control.starting import Launch
from actorrt.gang.rank.member import Membership
from actorrt.gang.rank.reporter import RankConfig
from actorrt.gang.topology import Slot
from actorrt.launch.errors import LAUNCH, LaunchError
from actorrt.launch.policy import Agent, LaunchFailures, LaunchPlan, LaunchScaling
from actorrt.launch.ranks.script import run_script
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.rank_layout import elastic_variables, positions_of, rank_variables
from actorrt.runs.core import FIRST_CAUSE
from actorrt.runs.records import Row, RunEnded
from actorrt.wire.schemas import GroupView

CHECK_IN_S = 1.0
_FIRST_AGENT_S_MAX = 600.0  # It joins once its template has imported the script's libraries.
_LAST_AGENT_S_MAX = 5.0  # An ended launch holds its id no longer than this with no agent.
_SHOWN_ATTEMPTS = 4
_DESERTED = "Its agents have all left."


class LaunchStatus(NamedTuple):
    run: str
    call_id: str
    present_count: int
    generation: int
    failures: int
    attempts: list[Attempt]  # The last few.
    end: RunEnded | None
    is_over: bool  # Whether it has an end, and no rank is left.
    exception: bytes | None
    notice: tuple[float, str] | None  # The latest, and when it was given.


class LaunchController(ElasticController):
    kind = LAUNCH
    has_agents = True
    _changed: asyncio.Event
    moves_when_drained = False  # Its agents decide when workers stop, and the head may leave with this node.

    async def join(self, agent: Agent, bounds: tuple[int, int], has_joined: bool) -> LaunchStatus | None:
        """Admit an agent. None means that this launch is over, so the agent joins the next of this id."""
        core, plan = self._core, self._plan
        if core.ledger.end or self._over.is_set():
            has_started_it = agent.session_id == session.current().id
            if not (has_joined or has_started_it) or core.ledger.outcome == "interrupted":
                return None
            self._present[agent.node_id] = time.monotonic()
            await asyncio.sleep(CHECK_IN_S)  # The others are to learn of the end too, before this one leaves.
            return self._status()
        if bounds != (plan.least, plan.most):
            raise LaunchError(
                f"This launch has --nnodes {plan.least}:{plan.most}. Give every agent the same value."
            )
        if self._rivals(agent):
            await asyncio.sleep(CHECK_IN_S)  # It may replace one that was killed a moment ago.
            await self._drop_dead(self._rivals(agent))
            if self._rivals(agent):
                raise LaunchError(f"Another agent has --node-rank {agent.node_rank}. Give each its own.")
        self._present[agent.node_id] = time.monotonic()
        self._scaling.admit(agent, core.ledger.latest.get(0))
        self._driver.send(core.on_node_joined, agent.generation, agent.failures)
        return self._status()

    async def check_in(self, node_id: str, known: LaunchStatus) -> LaunchStatus | None:
        """Return the status at a change, or after a second. None asks the agent to join a new controller."""
        if node_id not in self._present:
            return None
        self._present[node_id] = time.monotonic()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(CHECK_IN_S):
                while self._status() == known and not self._over.is_set():
                    await self._changed.wait()
        if self._over.is_set():
            await self._driver.finish()
        if self._error is not None:
            raise self._error
        return self._status()

    def give_notice(self, node_id: str) -> None:
        self._scaling.agents.pop(node_id, None)
        self._driver.send(self._core.on_node_leaving, node_id)

    async def wait_for_warned_ranks(self) -> None:
        while self._core.has_warned_ranks or (self._core.is_storing and not self._over.is_set()):
            await asyncio.sleep(CHECK_IN_S / 100)

    async def leave(self, node_id: str, *, after_the_others: bool) -> None:
        """Remove an agent. The one that serves the head waits here until the others have left."""
        while after_the_others and self._present.keys() - {node_id}:
            await asyncio.sleep(CHECK_IN_S / 100)
        self._drop(node_id)
        if not self._present:
            await self.store_states(_DESERTED)
            await self.interrupt(_DESERTED)

    def prepare_launch(self, key: int) -> Launch:
        starter = _Starter(self._core, self._plan, self._scaling.assigned, self._present)
        return super().prepare_launch(key)._replace(starter=starter)

    def on_flushed(self, rows: list[Row]) -> None:
        super().on_flushed(rows)
        self._forget(self._row_count)  # Agents follow its status instead.
        self._changed.set()
        self._changed = asyncio.Event()

    def _make_core(self, ledger: ElasticLedger) -> ElasticCore:
        self._plan: LaunchPlan = self._spec.details.plan
        self._present: dict[str, float] = {}  # By node: when its agent last checked in.
        self._notice: tuple[float, str] | None = None
        self._changed, self._deserted = asyncio.Event(), asyncio.Event()
        self._keeping = asyncio.create_task(self._live_while_wanted())
        self._scaling = LaunchScaling(self._plan)
        return ElasticCore(self._plan, ledger, time.time, self._scaling, LaunchFailures(self._plan))

    def _begin(self) -> None:
        self._driver.on_notice = self._keep_notice
        super()._begin()

    def _on_view(self, view: GroupView) -> None:
        super()._on_view({**view, "shortage": None})  # Agents may always come, so a shortage is only a wait.

    def _keep_notice(self, text: str) -> None:
        """Keep a notice for every agent to show. Our own output reaches only the one that started us."""
        self._notice = time.time(), text

    def _is_done(self) -> bool:
        """A script that is launched again runs again. But an agent may only have missed its launch's end."""
        ledger = self._core.ledger
        is_same_launch = any(call.call_id == self._plan.earlier_call_id for call in ledger.calls)
        return is_same_launch and ledger.outcome in ("finished", "failed", "cancelled")

    def _status(self) -> LaunchStatus:
        core, ledger = self._core, self._core.ledger
        return LaunchStatus(
            self.run,
            self._spec.call_id,
            len(self._scaling.agents),
            ledger.last_generation(0),
            ledger.failures,
            [replace(it, lags_us=None, stall=None) for it in ledger.attempts[-_SHOWN_ATTEMPTS:]],
            ledger.end,
            core.is_finished(),
            core.attachments.get(FIRST_CAUSE),
            self._notice,
        )

    def _rivals(self, agent: Agent) -> set[str]:
        if agent.node_rank is None:
            return set()
        same = {it.node_id for it in self._scaling.agents.values() if it.node_rank == agent.node_rank}
        return same - {agent.node_id}

    async def _drop_dead(self, node_ids: set[str]) -> None:
        for node_id in node_ids - {node.id for node in await nodes() if node.alive}:
            self._drop(node_id)

    def _drop(self, node_id: str) -> None:
        if self._present.pop(node_id, None):
            self.give_notice(node_id)
            if not self._present:
                self._driver.send(self._core.stop, "interrupted", _DESERTED)
                self._deserted.set()

    async def _live_while_wanted(self) -> None:
        """Drop agents whose nodes have ended, which is how a killed one shows, and exit once none is left."""
        alone_since_s, limit_s = time.monotonic(), _FIRST_AGENT_S_MAX
        while not self._deserted.is_set() and time.monotonic() - alone_since_s < limit_s:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(CHECK_IN_S):
                    await self._deserted.wait()
            now_s = time.monotonic()
            alone_since_s = now_s if self._present else alone_since_s
            limit_s = _LAST_AGENT_S_MAX if self._over.is_set() else limit_s
            if absent := {
                node_id for node_id, seen_s in self._present.items() if now_s - seen_s > 2 * CHECK_IN_S
            }:
                await self._drop_dead(absent)
        await self.store_states(_DESERTED)
        await self.interrupt(_DESERTED)
        await kill(current_actor())


class _Starter:
    """Starts each rank with its own agent's interpreter, folder and environment."""

    def __init__(
        self, core: ElasticCore, plan: LaunchPlan, assigned: Mapping[str, Agent], present: Container[str]
    ) -> None:
        self._core = core
        self._plan = plan
        self._assigned = assigned
        self._present = present
        self._agents: list[Agent] = []  # By rank.

    def start(self, rank_config: RankConfig, group: PlacementGroup, slots: Sequence[Slot]) -> list[OneShot]:
        plan, failures, (key, generation, _) = self._plan, self._core.ledger.failures, rank_config.identity
        self._agents = agents = [self._assigned[slot.node_id] for slot in slots]
        role_sizes, role_ranks = Counter(agent.role for agent in agents), Counter[str]()
        node_count, workers = len({slot.node_id for slot in slots}), []
        for slot, place, agent in zip(slots, positions_of(slots), agents, strict=True):
            role = {"NAME": agent.role, "RANK": role_ranks[agent.role], "WORLD_SIZE": role_sizes[agent.role]}
            role_ranks[agent.role] += 1
            variables = {
                **agent.profile[1],
                **elastic_variables(plan.run_id, failures, plan.max_failures),
                **rank_variables(place, node_count, agents[0].master_addr),
                **{f"ROLE_{name}": str(value) for name, value in role.items()},
                **agent.rank_variables[place.local_rank],
            }
            own = rank_config._replace(identity=(key, generation, place.rank))
            worker = start_one_shot(
                run_script,
                (agent.endpoint, failures, tuple(own), Membership(plan.distributed, slot.host, False)),
                options=options(
                    placement_group=group, bundle=slot.bundle, label_selector={NODE_ID_LABEL: slot.node_id}
                ),
                label=f"rank {place.rank}",
                kind=agent.kind,
                preload=agent.preload,
                context={**place._asdict(), "generation": generation},
                grace_s=agent.shutdown_timeout_s,
                captured_env=(agent.profile[0], variables),
                job=agent.session_id,
                gang=rank_config.folder,
                keeps_devices=True,
            )
            workers.append(worker)
        return workers

    def kill(self, worker: OneShot, rank: int) -> asyncio.Future[Any]:
        agent = self._agents[rank]
        if agent.node_id in self._core.leaving and agent.node_id in self._present:
            return worker.ended  # Its agent has signalled it, and keeps the time.
        return worker.kill(agent.shutdown_timeout_s)
