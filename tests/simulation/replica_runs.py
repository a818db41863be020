"""Runs of replica groups under `train.Replica`: what they ask for, and what must hold of their ranks."""

from actorrt.elastic.controller import ElasticDetails
from actorrt.elastic.policies import ElasticPlan
from actorrt.elastic.quorum import FAILURES_IN_A_ROW_MAX
from actorrt.gang.topology import DistributedConfig
from actorrt.train.controller import TrainController
from tests.simulation.all_reduces import ProcessGroup
from tests.simulation.invariants import ALL_OR_NONE, EVERY_PART, FROM_LATEST
from tests.simulation.replica_rank import Training, gradient_of, stepped
from tests.simulation.users import TRAINING, RunUser


class ReplicaUser(RunUser):
    run, controller, grace_s = TRAINING, TrainController, 1.0

    def __init__(self, world):
        super().__init__(world)
        rng = self.rng
        groups, least, most = rng.choice([(2, 1, 1), (3, 1, 1), (2, 2, 2), (3, 2, 2), (2, 1, 2), (3, 1, 3)])
        self.function = Training(
            steps=16,
            step_s=rng.uniform(0.1, 0.3),
            saves_every=rng.choice([2, 2, 4]),
            waits_every=rng.choice([3, 4, 9]),
            heeds_warnings=rng.random() < 0.5,
            reports_state=rng.random() < 0.6,
            parts=rng.choice([2, 4, 6]),
            is_sharded=least == 2 and rng.random() < 0.5,
            is_carried=rng.random() < 0.5,
            meets_between_steps=rng.random() < 0.5,
            convenes_each_step=rng.random() < 0.25,
        )
        plan = ElasticPlan(
            distributed=DistributedConfig(grace_s=0.5, strategy=rng.choice(["PACK", "SPREAD"])),
            least=least,
            most=most,
            groups=groups,
            least_groups=rng.choice([1, 1, 2, groups]),
            max_failures=-1,
        )
        self.settings = {"checkpoints": {"num_to_keep": rng.choice([1, 2])}}
        bundle = {"CPU": 0.5 if groups * least > 4 else rng.choice([0.5, 1.0])}
        self.details = ElasticDetails(plan, [bundle] * (most * groups), b"")


class ReplicaRuns:
    """What the ranks share. They tell it what they do."""

    def __init__(self, world):
        self.saved_models = {}  # By generation and step. A checkpoint's files only name those.
        self._world, self._require = world, world.witness.require
        self._process_groups = {}
        self._states = {}  # By quorum: the step and model with which a rank has come from an earlier one.

    def process_group(self, key, size, *, may_break):
        if key not in self._process_groups:
            self._process_groups[key] = ProcessGroup(self._world, size, may_break=may_break)
        return self._process_groups[key]

    def has_lost_links(self):
        """Whether that has happened often enough to explain an error."""
        return sum(group.has_lost_link for group in self._process_groups.values()) >= FAILURES_IN_A_ROW_MAX

    def on_committed(self, gradient, expected):
        self._require(gradient == expected, EVERY_PART, f"a step took {gradient}, and not {expected}")

    def on_finished(self, function, model):
        unbroken = 0
        for step in range(function.steps):
            unbroken = stepped(gradient_of(step, range(function.parts), unbroken))
        self._require(model == unbroken, EVERY_PART, "a rank has ended with another model")

    def on_regrouped(self, quorum, *state):
        first = self._states.setdefault(quorum, state)
        self._require(state == first, ALL_OR_NONE, f"ranks go on from the steps {first[0]} and {state[0]}")

    def on_admitted(self, other_places):
        """The ranks of a group that is being killed may fall out of step. This one goes on."""
        self._require(not other_places, ALL_OR_NONE, f"a rank has met its group at {other_places}")

    def newer_checkpoint(self, rank_config, step):
        """The step of a newer checkpoint, or None. A rank that its run has given up may start from any."""
        group, generation, _ = rank_config.identity
        records = self._world.witness.records(TRAINING)
        attempts = [r[:3] for r in records if r[0] in ("GroupStarted", "GroupEnded") and r[1] == group]
        newer = [record[3] for record in records if record[0] == "GroupSaved" and record[3] > step]
        return max(newer) if newer and attempts[-1:] == [["GroupStarted", group, generation]] else None

    def on_started_from(self, step, newer):
        self._require(newer is None, FROM_LATEST, f"it goes on from step {step}, though {newer} was saved")
