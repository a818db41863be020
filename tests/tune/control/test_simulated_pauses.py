"""The real core and the schedulers that pause or exploit, with faults drawn from a seed."""

from random import Random

import msgpack
import pytest

from actorrt import tune
from actorrt.gang.control import commands
from actorrt.gang.messages import NO_WAIT, SAVE, STOP, WAIT_FOR_DECISION, Failure, Report
from actorrt.runs.records import RECORDS
from actorrt.tune.control.core import SweepCore
from actorrt.tune.control.plan import Plan
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.search.space import Space
from actorrt.tune.stopping import StopRule
from actorrt.wire.codec import encode

SCHEDULERS = {
    "promote": lambda: tune.ASHA(max_t=9, reduction_factor=3, promote=True),
    "hyperband": lambda: tune.HyperBand(max_t=9, reduction_factor=3),
    "pbt": lambda: tune.PopulationBasedTraining(2, {"x": tune.uniform(0, 1)}),
}


class World:
    """A rank's model is the number of steps behind it, which its checkpoints carry."""

    def __init__(self, seed, scheduler, on_request):
        self.rng, self.journal, self.disk = Random(seed), [], {}
        keep = {"num_to_keep": 1, "metric": "loss", "mode": "min", "num_to_keep_in_all": 3}
        self.settings = {"seed": seed, "metric": "loss", "mode": "min", "checkpoints": keep}
        self.scheduler, self.on_request = scheduler, on_request
        self.restart()

    def ledger(self):
        ledger = SweepLedger("/run", self.settings)
        for record in map(msgpack.unpackb, self.journal):
            if (
                record[0] == "TrialExploited"
            ):  # The checkpoint is one that the donor's present line made or began from.
                donor = ledger.trials[record[2]]
                assert donor.history[record[5] - 1] == record[6]
            ledger.apply(RECORDS.decode(record))
        return ledger

    def restart(self):
        plan = Plan(
            Space({"x": tune.uniform(0, 1)}),
            num_samples=12,
            scheduler=self.scheduler(),
            stop=StopRule({"training_iteration": 9}),
            max_failures=-1,
            saves_on_request=self.on_request,
        )
        self.ranks, self.commits = {}, {}
        self.core = SweepCore(plan, SweepLedger("/run", self.settings), float)
        self.core.replay(map(RECORDS.decode, map(msgpack.unpackb, self.journal)))
        self.core.start()
        self.flush()

    def flush(self):
        records, todo = self.core.outbox.take()
        self.journal += map(msgpack.packb, map(encode, records))
        for command in todo:
            match command:
                case commands.StartRanks(key, generation, _, restore, ruling):
                    source = restore and (key if restore.lender is None else restore.lender, restore.name)
                    steps = self.disk[source] if restore else 0
                    self.ranks[key] = {
                        "generation": generation,
                        "steps": steps,
                        "ruling": ruling,
                        "from": source,
                    }
                case commands.ResumeRank(key, _, _, ruling) if key in self.ranks:
                    self.ranks[key].update(waiting=False, ruling=ruling)
                case commands.KillRanks(key):
                    self.ranks[key]["killed"] = True
                case commands.CommitCheckpoint(key, name, [steps]):
                    self.commits[key] = self.disk[key, name] = int(steps)
                case commands.DeleteCheckpoints(key, names):
                    for name in names:
                        del self.disk[key, name]
                case commands.DeleteLeftovers(key, _, keep):
                    self.disk = {
                        at: steps for at, steps in self.disk.items() if at[0] != key or at[1] in keep
                    }
        assert all(rank["from"] in self.disk for rank in self.ranks.values() if rank["from"])

    def step(self, fault_rate):
        placed = sum("placed" in rank for rank in self.ranks.values())
        ready = [
            key
            for key, rank in self.ranks.items()
            if "killed" in rank or (not rank.get("waiting") and ("placed" in rank or placed < 3))
        ]
        kind, key = self.rng.choice(
            [("rank", key) for key in ready] + [("commit", key) for key in self.commits]
        )
        if kind == "commit":
            del self.commits[key]
            self.core.on_commit_ended(key, None)
        else:
            self.advance(key, self.ranks[key], crash=self.rng.random() < fault_rate)
        if self.rng.random() < fault_rate / 3:
            self.restart()  # What was not flushed is lost.
        self.flush()

    def advance(self, key, rank, crash):
        if crash or "killed" in rank or rank["ruling"] == STOP:
            del self.ranks[key]
            self.core.on_rank_ended(key, 0, Failure("ActorDied", "") if crash or "killed" in rank else None)
        elif "placed" not in rank:
            rank["placed"] = True
            self.core.on_placed(key, rank["generation"])
        else:
            saving = rank["ruling"] == SAVE
            rank["steps"] += not saving
            rank["waiting"] = rank["steps"] >= rank["ruling"]
            metrics = {"loss": self.core.ledger.trials[key].config["x"], "steps": rank["steps"]}
            shard = str(rank["steps"]) if saving or not self.on_request else None
            report = Report(metrics, shard=shard, wait=WAIT_FOR_DECISION if rank["waiting"] else NO_WAIT)
            self.core.on_report(key, rank["generation"], 0, report, 0.0)


@pytest.mark.parametrize("on_request", [False, True])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_every_trial_ends_whole_and_only_the_kept_checkpoints_remain(scheduler, on_request):
    kinds = set()
    for seed in range(25):
        world = World(seed, SCHEDULERS[scheduler], on_request)
        for count in range(5000):
            if not world.core.is_finished():
                world.step(fault_rate=0.05 if count < 400 else 0)
        trials = world.ledger().states
        assert [trial.status for trial in trials] == ["TERMINATED"] * 12
        for trial in trials:
            assert [result["steps"] for result in trial.history] == list(range(1, len(trial.history) + 1))
            assert 1 <= len(trial.history) <= 9
        assert max(len(trial.history) for trial in trials) == 9
        assert world.disk.keys() == {(t.number, name) for t in trials for name in t.checkpoints.kept}
        assert 1 <= len(world.disk) <= 3
        kinds |= {msgpack.unpackb(record)[0] for record in world.journal}
    assert {"TrialPaused", "TrialInterrupted", "TrialRetried"} < kinds
    assert ("TrialExploited" in kinds) == (scheduler == "pbt")


def test_a_restart_finishes_the_deletion_of_a_trials_last_checkpoint():
    world, written = World(0, tune.FIFOScheduler, on_request=False), {}
    while not world.core.is_finished():
        world.step(fault_rate=0)
        written |= world.disk
    kept, world.disk = world.disk, written  # As if no deletion had reached the disk.
    assert {number for number, _ in kept} < {number for number, _ in written}
    world.restart()
    assert world.disk == kept


def test_a_trial_that_is_running_up_to_its_recorded_stop_again_stays_unfinished_when_the_sweep_stops():
    world = World(0, tune.FIFOScheduler, False)
    while world.core.ledger.states[0].stop is None:
        world.advance(0, world.ranks[0], crash=False)
        world.flush()
    world.restart()  # None of its checkpoints was committed.
    world.core.stop("interrupted", "Its caller got SIGTERM.")
    world.flush()
    world.advance(0, world.ranks[0], crash=False)
    trial = world.core.ledger.states[0]
    assert (trial.status.name, trial.history) == ("PENDING", [])
