"""One seed: a cluster, its work and its faults, run to the end with a check after every event."""

from collections import Counter
from random import Random

from tests.simulation import head, outcomes, seams
from tests.simulation.clock import Clock, Machine, Process
from tests.simulation.daemon import Daemon
from tests.simulation.disk import Disk
from tests.simulation.faults import FAULTS_UNTIL_S, Faults
from tests.simulation.invariants import ALL_ENDS, SOUND, Violation, Witness
from tests.simulation.launches import LaunchUser
from tests.simulation.network import Network
from tests.simulation.replica_runs import ReplicaRuns, ReplicaUser
from tests.simulation.tasks import TaskUser
from tests.simulation.users import ActorUser, JobUser, Operator, RunUser, SweepUser, TrainingUser
from tests.simulation.values import Values, ValueUser

SETTLE_S_MAX = 90.0
EVENTS_MAX = 200_000
_TRACE_LINE_MAX = 600
_NODES = [{"CPU": 2, "GPU": 2}, {"CPU": 3, "GPU": 1}, {"CPU": 2}]
KINDS = {
    "sweep": SweepUser,
    "training": TrainingUser,
    "replicas": ReplicaUser,
    "launch": LaunchUser,
    "job": JobUser,
    "tasks": TaskUser,
}
_RUNS = [
    [SweepUser],
    [SweepUser],
    [TrainingUser],
    [TrainingUser, SweepUser],
    [LaunchUser],
    [JobUser],
    [TaskUser],
    [],
]


class World:
    def __init__(self, seed, trace=None, *, users=None, faults=None, only=None):
        """`trace` is given a line for each message, record and fault. The seed picks what is not given.

        `only` is one of `KINDS`.
        """
        self.seed, self.rng, self._trace = seed, Random(seed), trace
        self.events = 0
        self.fault_counts, self.task_runs = Counter(), Counter()
        self.clock = Clock(self.rng)
        self._fate = Process(self.clock, None, "world")
        self.network, self.disk = Network(self.clock, self.note), Disk(self.clock, self.note)
        self.payloads, self.daemons, self.units, self.agreements = {}, {}, {}, {}
        self.head, self.laptop = head.Head(self, Machine("first")), Machine("laptop")
        self.witness, self.faults = Witness(self), Faults(self, faults)
        self.values, self.replica_runs = Values(self), ReplicaRuns(self)
        runs = self.rng.choice(_RUNS)
        if only or seed % 10 == 9:
            runs = [KINDS[only or "replicas"]]
        users = users or [
            ActorUser,
            *runs,
            *[Operator] * (self.rng.random() < 0.3),
            *[ValueUser] * (seed % 3 == 2),
        ]
        self._is_scaled = Operator in users
        self.users = [user(self) for user in users]
        self._is_over = False

    def note(self, what, *details):
        if what == "fault":
            self.fault_counts[details[0]] += 1
        if self._trace:
            line = f"{self.clock.now_s:9.5f} {self.clock.running} {what} {' '.join(map(str, details))}"
            self._trace(line[:_TRACE_LINE_MAX])

    def later(self, least_s, most_s, callback, *args):
        self._fate.call_later(self.rng.uniform(least_s, most_s), callback, *args)

    def run(self):
        """Raises `Violation`."""
        with seams.installed(self):
            self._fate.call_soon(self._begin)
            try:
                self._run_events()
            except Violation:
                raise
            except Exception as error:
                raise Violation(SOUND, f"{self.clock.running} raised {error!r}") from error
        return self

    def _run_events(self):
        step, check, errors = self.clock.step, self.witness.check, self.clock.errors
        while not self._is_over:
            step()
            check()
            self.events += 1
            if errors:
                raise errors[0]
            if self.events > EVENTS_MAX:
                raise Violation(ALL_ENDS, f"it is still busy after {EVENTS_MAX} events")
        for user in self.users:
            if isinstance(user, RunUser):
                outcomes.check_runs(self, user)

    def _begin(self):
        for folder in (head.FOLDER, "/runs"):
            self.disk.makedirs(folder)
        self.disk.root.synced, self.disk.root.between = self.disk.root.now, []
        self.head.start()
        for number, resources in enumerate(_NODES[: 1 if self._is_scaled else self.rng.randint(2, 3)]):
            self._start_node(Machine(f"node{number}") if number else self.head.machine, resources)
        for user in self.users:
            self.later(0.02, 0.1, user.start)
        self._fate.call_later(FAULTS_UNTIL_S, self._end_if_settled)

    def _start_node(self, machine, resources):
        """Somebody brings back each of the first nodes, however it has ended."""
        Daemon(
            self, machine, resources, lambda _: self.later(0.05, 1.0, self._start_node, machine, resources)
        )

    def _end_if_settled(self):
        unfinished = [type(user).__name__ for user in self.users if not user.is_done]
        unfinished += [str(p) for p in self.clock.processes.values() if p.begin and p.kind != "autoscaler"]
        unfinished += self.units
        unfinished += [f"a value on {it.id}" for it in self.daemons.values() if it.store.use()]
        unfinished += [f"a state on {it.id}" for it in self.daemons.values() if it.states.parts]
        if not unfinished:
            state = self.head.state
            unfinished += [actor.title for actor in state.actors.values() if not actor.spec["detached"]]
            unfinished += [*state.groups, *state.sessions]
        self._is_over = not unfinished
        if unfinished and self.clock.now_s > FAULTS_UNTIL_S + SETTLE_S_MAX:
            raise Violation(ALL_ENDS, f"{', '.join(unfinished)} did not end in {SETTLE_S_MAX:g} s")
        self._fate.call_later(0.2, self._end_if_settled)
