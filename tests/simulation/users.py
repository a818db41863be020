"""The work of one seed. A user whose program fails for a reason that a fault explains runs it again."""

import asyncio
import contextlib
import pickle

import actorrt
from actorrt import tune
from actorrt.actors.client import session
from actorrt.elastic import controller as elastic_controller
from actorrt.elastic.policies import ElasticPlan
from actorrt.engines.autoscaling.autoscaler import Autoscaler
from actorrt.engines.autoscaling.node_types import NodeType, ScalingSettings
from actorrt.errors import ActorrtError
from actorrt.gang.program import Program
from actorrt.gang.topology import DistributedConfig
from actorrt.jobs.controller import JobController
from actorrt.jobs.policy import JobPlan
from actorrt.jobs.replicas import Replica
from actorrt.jobs.specs import RetryPolicy
from actorrt.runs.cancel_requests import cancel_request
from actorrt.runs.client import RESTARTS, on_head_node
from actorrt.runs.controller import RunSpec
from actorrt.storage.files import write_file
from actorrt.train.controller import TrainController
from actorrt.tune.control import controller as sweep_controller
from actorrt.tune.control.plan import Plan
from actorrt.tune.search.space import Space
from actorrt.tune.stopping import StopRule
from actorrt.wire import messages as m
from actorrt.wire.schemas import AUTOSCALER_NAME, HEAD_PATIENCE_S, new_id
from tests.simulation.calls import Handle
from tests.simulation.clock import Process
from tests.simulation.faults import FAULTS_UNTIL_S
from tests.simulation.rank import Function

SWEEP, TRAINING, LAUNCH, JOB = "/runs/sweep", "/runs/training", "/runs/launch", "/runs/job"
SCHEDULERS = {
    "fifo": tune.FIFOScheduler,
    "asha": lambda: tune.ASHA(max_t=6, reduction_factor=2),
    "promoting asha": lambda: tune.ASHA(max_t=6, reduction_factor=2, promote=True),
    "hyperband": lambda: tune.HyperBand(max_t=6, reduction_factor=2),
    "pbt": lambda: tune.PopulationBasedTraining(2, {"x": tune.uniform(0, 1)}),
}
CLOUD = NodeType(name="cloud", resources={"CPU": 2.0, "GPU": 1.0}, max_workers=2)


class User:
    def __init__(self, world):
        self.is_done = False
        self.world, self.rng = world, world.rng
        self.machine = self.rng.choice([world.head.machine, world.laptop])

    def start(self):
        self.process = process = Process(self.world.clock, self.machine, "caller")
        process.on_death.append(lambda _: self.is_done or self.world.later(0.1, 0.5, self.start))
        process.start(self._call(process))

    async def _call(self, process):
        job = new_id()
        current = session.active = session.Session("head", b"", HEAD_PATIENCE_S, job, job)
        try:
            await current.locate(wait=True)
            await self.program()
            self.is_done = True
        except ActorrtError as error:
            self.world.note("fails", error)
        with contextlib.suppress(ActorrtError):
            await current.head.request(m.EndSession())
        process.kill()


class Parent:
    """An actor that creates one of its own, which has to end with it."""

    def __init__(self):
        asyncio.get_running_loop().start(self._spawn())

    async def _spawn(self):
        with contextlib.suppress(ActorrtError):
            await actorrt.options(num_gpus=0.25, max_restarts=1).spawn(Plain)


class Plain:
    pass


class ActorUser(User):
    """Short lives that compete for two names and for fractions of GPUs, some in placement groups."""

    async def program(self):
        await asyncio.gather(*(self._live() for _ in range(5)))

    async def _live(self):
        rng = self.rng
        await asyncio.sleep(rng.random() * 2)
        with contextlib.suppress(ActorrtError, ValueError):  # It died, could never fit, or its name is taken.
            async with contextlib.AsyncExitStack() as stack:
                group, name = None, rng.choice([None, "x", "x", "y"])
                if rng.random() < 0.25:
                    strategy = rng.choice(["PACK", "SPREAD", "STRICT_SPREAD"])
                    bundles = [{"CPU": 0.5, "GPU": 1}, {"CPU": 1}]
                    group = await stack.enter_async_context(actorrt.placement_group(bundles, strategy))
                handle = await actorrt.options(
                    num_cpus=rng.choice([0, 0.5]),
                    num_gpus=rng.choice([0, 0.4, 0.6, 1]),
                    placement_group=group,
                    name=name,
                    # Holding a group while waiting for another's actor could be this program's own deadlock.
                    get_if_exists=bool(name) and rng.random() < 0.5 and group is None,
                    max_restarts=rng.choice([0, 2, -1]),
                ).spawn(rng.choice([Plain, Plain, Parent]))
                await asyncio.sleep(rng.random() * 1.5)
                await actorrt.kill(handle)


class Operator(User):
    async def program(self):
        settings = ScalingSettings(types=[CLOUD], idle_timeout_s=0.3, start_timeout_s=2.0)
        lasting = on_head_node(name=AUTOSCALER_NAME, get_if_exists=True, detached=True, max_restarts=-1)
        await lasting.spawn(Autoscaler, settings, "actorrt", None)


class RunUser(User):
    """Calls one named run until it has finished. It may be cancelled, and its caller may get SIGTERM."""

    resume = "auto"

    def __init__(self, world):
        super().__init__(world)
        self.followed = {}  # By run: the records that a call has followed to their end.
        self._controller = self._call_id = None
        for kind, act in [("cancel", self.cancel), ("SIGTERM", self.on_sigterm)]:
            if self.rng.random() < 0.3:
                self.sometime(kind, act)

    def sometime(self, kind, act):
        """`act` returns whether it found something to act on."""
        noun = self.run.rpartition("/")[2]
        self.world.later(0.2, FAULTS_UNTIL_S, lambda: act() and self.world.note("fault", f"{kind}: {noun}"))

    def cancel(self, trial=None):
        """As `actorrt cancel`, which asks the last call in the journal."""
        calls = [record[1] for record in self.world.witness.records(self.run) if record[0] == "Opened"]
        if calls:
            write_file(cancel_request(self.run, calls[-1], trial), b"")
            self.world.witness.on_asked_to_stop(calls[-1], "cancelled", trial)
        return calls

    def on_sigterm(self):
        if is_following := self._controller and self.process.is_alive:
            self.world.witness.on_asked_to_stop(self._call_id, "interrupted")
            self.process.start(self._stop())
        return is_following

    async def _stop(self):
        with contextlib.suppress(ActorrtError):
            await self._controller.call("stop", "interrupted", "Its caller got SIGTERM.")

    async def program(self):
        self._controller, self._call_id = None, session.new_id()
        spec = RunSpec(
            self.run,
            {**self.settings, "created_by": self._call_id},
            self.resume,
            Program("fit", "fit", [], pickle.dumps(self.function), None),
            self.details,
            self.grace_s,
            node_id=session.current().head_node_id,
        )
        options = on_head_node(grace_s=self.grace_s, run=self.run, **RESTARTS)
        actor = await options.spawn(self.controller, spec)
        self._controller = Handle(self.world.network, actor)
        try:
            records = self.followed[self.run] = await self._follow()
        finally:
            await actorrt.kill(actor)
        if not self._is_complete(records):
            raise ActorrtError("The run has more to do.")

    async def _follow(self):
        records, finished = [], False
        while not finished:
            await asyncio.sleep(self.rng.random() * 0.5)
            rows, _, finished = await self._controller.call("follow", len(records))
            records += rows
            self.world.witness.on_followed(self.run, records)
        self.world.witness.on_followed_to_its_end(self.run, records)
        return records

    def _is_complete(self, records):
        return [record[1] for record in records if record[0] == "RunEnded"][-1:] == ["finished"]


class SweepUser(RunUser):
    run, controller, grace_s = SWEEP, sweep_controller.SweepController, 1.0

    def __init__(self, world):
        super().__init__(world)
        rng = self.rng
        self.scheduler, ranks = rng.choice(list(SCHEDULERS)), rng.choice([1, 1, 1, 2])
        on_request = ranks == 1 and rng.random() < 0.3
        saves_every = None if on_request else 2 if self.scheduler in ("fifo", "asha") else 1
        self.function = Function(6, rng.uniform(0.05, 0.2), saves_every, rng.choice([2, 3, 7]), False)
        self.plan = Plan(
            Space({"x": tune.uniform(0, 1)}),
            num_samples=4,
            scheduler=SCHEDULERS[self.scheduler](),
            stop=StopRule({"training_iteration": 6} if on_request or self.scheduler == "pbt" else None),
            resources=[{"CPU": 1.0, "GPU": rng.choice([0, 0.5])}] * ranks,
            distributed=DistributedConfig(grace_s=0.5) if ranks > 1 else None,
            saves_on_request=on_request,
            max_failures=-1,
            always_group=rng.random() < 0.2,
        )
        keep = {
            "num_to_keep": 1,
            "metric": "loss",
            "mode": "min",
            "num_to_keep_in_all": rng.choice([None, 2]),
        }
        self.settings = {
            "seed": rng.randrange(1000),
            "metric": "loss",
            "mode": "min",
            "checkpoints": keep,
            "space": {},
            "parameters": [],
        }
        self.details = sweep_controller.SweepDetails(pickle.dumps(self.plan), None, None, False, [])
        for _ in range(rng.choice([0, 0, 1, 3])):
            self.sometime("cancel trial", self._cancel_a_trial)

    def _cancel_a_trial(self):
        trials = [record[1] for record in self.world.witness.records(self.run) if record[0] == "TrialAdded"]
        return trials and self.cancel(self.rng.choice(trials))

    def _is_complete(self, records):
        ended = [record for record in records if record[0] == "TrialTerminated"]
        return super()._is_complete(records) and len(ended) == self.plan.num_samples


class TrainingUser(RunUser):
    run, controller, grace_s = TRAINING, TrainController, 1.0

    def __init__(self, world):
        super().__init__(world)
        rng = self.rng
        groups, least, most = rng.choice([(1, 2, 2), (1, 1, 3), (1, 2, 4), (2, 1, 2)])
        self.function = Function(8, rng.uniform(0.1, 0.3), 2, rng.choice([3, 4, 9]), rng.random() < 0.5)
        distributed = DistributedConfig(grace_s=0.5, strategy=rng.choice(["PACK", "SPREAD"]))
        if world.seed % 2:  # No fault here is a hang, so a missed deadline would be an unexplained failure.
            distributed = distributed.with_learned_timeout()
        plan = ElasticPlan(distributed=distributed, least=least, most=most, groups=groups, max_failures=-1)
        self.settings = {"checkpoints": {"num_to_keep": rng.choice([1, 2])}}
        self.details = elastic_controller.ElasticDetails(plan, [{"CPU": 1.0}] * (most * groups), b"")


class BadHostUser(TrainingUser):
    """Its run can finish only by leaving the first host."""

    def __init__(self, world):
        super().__init__(world)
        self.function = self.function._replace(bad_host=world.head.machine.name)


class JobUser(RunUser):
    """A job cannot be resumed, so each call submits another."""

    run, controller, grace_s, resume = JOB, JobController, 0.5, "never"

    def __init__(self, world):
        super().__init__(world)
        rng, self.replicas = self.rng, []
        for role in ("trainer", "server")[: rng.randint(1, 2)]:
            retries = rng.choice([0, 1, 2, -1]), rng.choice(list(RetryPolicy))
            first = Replica("job", role, 0, [], {}, "", None, {}, *retries)
            self.replicas += [first._replace(number=number) for number in range(rng.randint(1, 2))]
        count, self.runs = len(self.replicas), []
        self.function = Function(8, rng.uniform(0.1, 0.3), None, 1, True)
        distributed = DistributedConfig(grace_s=self.grace_s)
        plan = JobPlan(
            distributed=distributed, least=1, most=1, groups=count, least_groups=count, replicas=self.replicas
        )
        self.settings = {"replicas": [[replica.role, replica.number] for replica in self.replicas]}
        self.details = elastic_controller.ElasticDetails(plan, [{"CPU": 1.0}] * count, b"")

    async def program(self):
        self.run = f"{JOB}-{len(self.runs)}"
        self.runs.append(self.run)
        await super().program()
