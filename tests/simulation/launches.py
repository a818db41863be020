"""A launch, with models of its agents. Each adds a node to the cluster, as under `--rdzv-backend actorrt`."""

import asyncio
import dataclasses
import pickle
from types import SimpleNamespace

from actorrt.actors.client import session
from actorrt.elastic.controller import ElasticDetails
from actorrt.errors import ActorrtError
from actorrt.gang.program import Program
from actorrt.gang.topology import DistributedConfig
from actorrt.launch.controller import LaunchController
from actorrt.launch.errors import HeadLost
from actorrt.launch.messages import AgentMessages
from actorrt.launch.policy import Agent, LaunchPlan
from actorrt.runs.client import RESTARTS, on_head_node
from actorrt.runs.controller import RunSpec
from tests.simulation.calls import Handle
from tests.simulation.clock import Machine
from tests.simulation.daemon import Daemon
from tests.simulation.rank import Function
from tests.simulation.users import LAUNCH, RunUser, User

GRACE_S = 0.5
_SLOT = "launch"


class LaunchUser(RunUser):
    """Starts a new agent for each that has ended, until one of them has seen the launch finish."""

    run = LAUNCH

    def __init__(self, world):
        super().__init__(world)
        rng = self.rng
        least, most = rng.choice([(2, 2), (1, 2), (1, 3), (2, 3)])
        self.function = Function(8, rng.uniform(0.1, 0.3), 2, rng.choice([3, 4, 9]), rng.random() < 0.5)
        self.plan = LaunchPlan(
            distributed=DistributedConfig(strategy="STRICT_SPREAD", grace_s=GRACE_S),
            least=least,
            most=most,
            max_failures=rng.choice([0, 1, 3]),
            run_id="fit",
            last_call_s=rng.choice([0, 0.3]),
        )
        self.settings = {"checkpoints": {"num_to_keep": 1}}
        self.agents = [AgentUser(world, self, number) for number in range(most + rng.randint(0, 1))]
        self.worker_counts = {}  # By node.
        self.ends = []  # As agents were told of them.
        for _ in range(rng.randint(0, 2)):
            self.sometime("agent leaves", rng.choice(self.agents).on_sigterm)

    @property
    def has_finished(self):
        return any(end.state == "finished" for end in self.ends)

    def start(self):
        for number, agent in enumerate(self.agents):
            self.world.later(0, 0.1 if number < self.plan.least else 1.5, agent.start)

    def on_agent_done(self):
        self.is_done = all(agent.is_done for agent in self.agents)
        if self.is_done:
            self._cancel_what_is_left()

    def _cancel_what_is_left(self):
        """An agent that died early may have left a controller, which would wait long for another."""
        self.world.later(1, 1, self._cancel_what_is_left)
        self.cancel()

    def on_sigterm(self):
        return [agent for agent in self.agents if agent.on_sigterm()]


class AgentUser(User):
    def __init__(self, world, launch, number):
        super().__init__(world)
        self.machine = Machine(f"agent{number}")
        self._launch, self._worker_count = launch, self.rng.choice([1, 1, 2])
        self._daemon = self._controller = self._messages = None
        self._is_leaving = False

    def on_sigterm(self):
        if self._controller and not self._is_leaving:
            self._is_leaving = True
            self.process.start(self._obey_signal())
        return self._controller

    async def program(self):
        """One stay with one node. The agent remembers the launch only if it has lost that node."""
        plan, messages, self._messages = self._launch.plan, self._messages, None
        settings = SimpleNamespace(
            least=plan.least,
            most=plan.most,
            max_restarts=plan.max_failures,
            rendezvous=SimpleNamespace(join_timeout_s=plan.node_wait_s),
        )
        messages = messages or AgentMessages(settings, lambda text: self.world.note("says", text))
        if not self._launch.has_finished:
            self._add_node()
            try:
                await self._follow(messages)
            except HeadLost:
                self._messages = messages
                raise
        if not self._launch.has_finished:
            raise ActorrtError("The launch has not finished.")
        self.is_done = True
        self._launch.on_agent_done()

    def _add_node(self):
        daemon = self._daemon = Daemon(self.world, self.machine, {_SLOT: 1}, lambda _: None)
        self._launch.worker_counts[daemon.id] = self._worker_count

        def on_death(_):
            self._controller, self._is_leaving = None, False
            daemon.process.call_soon(daemon.end)

        self.process.on_death.append(on_death)

    async def _follow(self, messages):
        launch, node_id, status = self._launch, self._daemon.id, None
        controller = await self._find_controller(messages)
        await asyncio.sleep(self.rng.random() * 0.2)  # Its imports.
        while status is None or not status.is_over:
            if status is not None:
                status = await controller.call("check_in", node_id, status)
            elif not (status := await self._join(controller, messages)):
                self.world.witness.on_turned_away(self._controller is not None)
                raise HeadLost("The last launch with this id is still ending.")
            if self._is_leaving:
                await asyncio.Event().wait()
            if not self._daemon.process.is_alive or node_id in session.current().lost_nodes:
                raise HeadLost("This agent's node has ended, or was declared dead.")
            if status is not None:
                self._controller = controller
                messages.note(status, node_id)
                if launch.has_finished and not status.end:  # It came late, and has begun the launch anew.
                    break
        else:
            launch.ends.append(status.end)
        await controller.call("leave", node_id, after_the_others=False)

    def _join(self, controller, messages):
        bounds = self._launch.plan.least, self._launch.plan.most
        return controller.call("join", self._describe(messages), bounds, self._controller is not None)

    async def _find_controller(self, messages):
        launch = self._launch
        plan = dataclasses.replace(launch.plan, earlier_call_id=messages.call_id)
        details = ElasticDetails(plan, [{_SLOT: 1.0}] * launch.plan.most, b"")
        settings = {**launch.settings, "created_by": session.new_id()}
        spec = RunSpec(launch.run, settings, "auto", Program("fit", "fit", [], b"", None), details, GRACE_S)
        shared = on_head_node(
            name="launch fit", run=launch.run, get_if_exists=True, detached=True, **RESTARTS
        )
        return Handle(self.world.network, await shared.spawn(LaunchController, spec))

    def _describe(self, messages):
        return Agent(
            node_id=self._daemon.id,
            session_id=session.current().id,
            endpoint=pickle.dumps(self._launch.function),  # A rank learns from there what to run.
            profile=(b"", {}),
            kind="fit",
            preload=[],
            rank_variables=[{}] * self._worker_count,
            role="default",
            node_rank=None,
            master_addr=self.machine.name,
            shutdown_timeout_s=GRACE_S,
            generation=messages.generation,
            failures=messages.failures,
            group_rank=messages.group_rank,
        )

    async def _obey_signal(self):
        controller, daemon, process = self._controller, self._daemon, self.process
        has_given_notice = await _within(0.5, controller.call("give_notice", daemon.id))
        for worker in list(daemon.workers.values()):
            if worker.script:
                worker.script.on_sigterm(is_expected=has_given_notice)
        for _ in range(10):
            await asyncio.sleep(GRACE_S / 10 * bool(daemon.workers))
        await _within(2.0, controller.call("leave", daemon.id, after_the_others=False))
        process.kill()


async def _within(timeout_s, call):
    """Whether it succeeded in time."""
    try:
        async with asyncio.timeout(timeout_s):
            await call
    except (ActorrtError, TimeoutError):
        return False
    return True
