"""The real core against fake ranks and a fake disk, with faults drawn from a seed."""

import itertools
import sys
from dataclasses import dataclass
from random import Random

import msgpack
import pytest

from actorrt import tune
from actorrt.gang.control import commands
from actorrt.gang.messages import NO_WAIT, STOP, WAIT_FOR_DECISION, Failure, Report
from actorrt.gang.topology import DistributedConfig
from actorrt.runs.records import RECORDS
from actorrt.tune.control.core import SweepCore
from actorrt.tune.control.plan import Plan
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.search.space import Space
from actorrt.tune.stopping import StopRule
from actorrt.wire.codec import encode

SETTINGS = {
    "seed": 3,
    "metric": "loss",
    "mode": "min",
    "checkpoints": {"num_to_keep": 1, "metric": "loss", "mode": "min"},
}
SLOTS = 3


@dataclass
class FakeRank:
    generation: int
    iteration: int
    next_decision: int
    restored: str | None
    placed: bool = False
    waiting: bool = False
    killed: bool = False


class Simulation:
    def __init__(self, seed, epochs=9, scheduler=lambda: tune.ASHA(max_t=9, reduction_factor=3), **plan):
        self.rng = Random(seed)
        self.epochs = epochs
        self.make_plan = lambda: Plan(Space({"x": tune.uniform(0, 1)}), scheduler=scheduler(), **plan)
        self.journal = []
        self.disk = set()
        self.restart_controller()

    def restart_controller(self, *, is_new_call=False):
        self.journal += [msgpack.packb(["Opened", "call", 0.0])] * is_new_call
        self.ranks, self.commits = {}, {}
        self.core = SweepCore(self.make_plan(), SweepLedger("/run", SETTINGS), float)
        self.core.replay(map(RECORDS.decode, self.records()))
        self.core.start()
        self.flush()

    def records(self):
        return [msgpack.unpackb(record) for record in self.journal]

    def trials(self):
        ledger = SweepLedger("/run", SETTINGS)
        for record in self.records():
            ledger.apply(RECORDS.decode(record))
        return ledger.states

    def flush(self):
        records, todo = self.core.outbox.take()
        self.journal += map(msgpack.packb, map(encode, records))
        for command in todo:
            match command:
                case commands.StartRanks(key, generation, world_size, restore, next_decision, _):
                    assert restore is None or (key, restore.name) in self.disk
                    iteration, name = (restore.iteration, restore.name) if restore else (0, None)
                    for rank in range(world_size):
                        assert (key, rank) not in self.ranks
                        self.ranks[key, rank] = FakeRank(generation, iteration, next_decision, name)
                case commands.ResumeRank(key, _, rank, next_decision) if (key, rank) in self.ranks:
                    self.ranks[key, rank].waiting, self.ranks[key, rank].next_decision = False, next_decision
                case commands.KillRanks(key):
                    for (gang, _), process in self.ranks.items():
                        process.killed |= gang == key
                case commands.CommitCheckpoint(key, name, _):
                    assert key not in self.commits and (key, name) not in self.disk
                    self.commits[key] = name
                    self.disk.add((key, name))
                case commands.DeleteCheckpoints(key, names):
                    self.disk -= {(key, name) for name in names}
                case commands.DeleteLeftovers(key, _, keep):
                    self.disk -= {entry for entry in self.disk if entry[0] == key and entry[1] not in keep}
        assert all((key, p.restored) in self.disk for (key, _), p in self.ranks.items() if p.restored)

    def step(self, fault_rate=0.0):
        running = {key for (key, _), process in self.ranks.items() if process.placed}
        ready = [
            (key, rank)
            for (key, rank), process in self.ranks.items()
            if process.killed or (not process.waiting and (key in running or len(running) < SLOTS))
        ]
        key, rank = self.rng.choice(ready + [(key, None) for key in self.commits])  # Empty is a deadlock.
        if rank is None:
            del self.commits[key]
            self.core.on_commit_ended(key, None)
        else:
            self.advance(key, rank, crash=self.rng.random() < fault_rate)
        if self.rng.random() < fault_rate / 3:
            self.restart_controller()  # What was not flushed is lost.
        self.flush()

    def advance(self, key, rank, crash):
        process = self.ranks[key, rank]
        if crash or process.killed:
            del self.ranks[key, rank]
            self.core.on_rank_ended(key, rank, Failure("ActorDied", "SIGKILL"))
        elif not process.placed:
            process.placed = True
            self.core.on_placed(key, process.generation)
        elif process.next_decision == STOP or process.iteration >= self.epochs:
            del self.ranks[key, rank]
            self.core.on_rank_ended(key, rank, None)
        else:
            process.iteration += 1
            process.waiting = process.iteration >= process.next_decision
            x = self.core.ledger.trials[key].config["x"]
            report = Report(
                {"loss": x + abs(process.iteration - 4), "epoch": process.iteration},
                shard="shard" if process.iteration % 2 == 0 else None,
                wait=WAIT_FOR_DECISION if process.waiting else NO_WAIT,
            )
            self.core.on_report(key, process.generation, rank, report, 0.0)

    def finish(self):
        while not self.core.is_finished():
            self.step()
        assert not self.ranks and not self.commits
        return self.trials()


@pytest.mark.parametrize("seed", range(60))
def test_a_sweep_survives_dying_ranks_and_controllers(seed):
    plan = {"num_samples": 20, "max_failures": -1, "resources": [{"CPU": 1}] * (1 + seed % 3)}
    plan["distributed"] = DistributedConfig() if seed % 3 else None
    simulation = Simulation(seed, **plan)
    for _ in range(400):
        if not simulation.core.is_finished():
            simulation.step(fault_rate=0.06)
    trials = simulation.finish()

    assert [trial.config for trial in trials] == [trial.config for trial in Simulation(0, **plan).finish()]
    for trial in trials:
        assert trial.status == "TERMINATED"
        counted = list(range(1, len(trial.history) + 1))
        assert [result["epoch"] for result in trial.history] == counted
        assert [result["training_iteration"] for result in trial.history] == counted
        assert len(trial.history) in (1, 3, 9)
        assert len(trial.checkpoints.kept) <= 2
        latest = trial.checkpoints.latest
        assert (latest.iteration if latest else 0) == len(trial.history) // 2 * 2
    assert len(min(trials, key=lambda trial: trial.config["x"]).history) == 9
    assert simulation.disk == {(t.number, name) for t in trials for name in t.checkpoints.kept}
    ended = set()
    for kind, number, *fields in simulation.records():
        assert number not in ended
        if kind == "TrialTerminated":
            ended.add(number)
        elif kind == "StopDecided":
            assert len(trials[number].history) == fields[0]


def test_replay_gives_the_scheduler_its_rungs_back():
    simulation = Simulation(0, num_samples=20)
    for _ in range(80):
        simulation.step()
    rungs = [rung.entries for rung in simulation.core._plan.scheduler._rungs]
    simulation.restart_controller()
    assert [rung.entries for rung in simulation.core._plan.scheduler._rungs] == rungs and len(rungs[0]) > 5


def test_crashes_spend_max_failures_and_the_loss_of_a_controller_does_not():
    simulation = Simulation(0, max_failures=2)
    for _ in range(3):
        simulation.step()
        simulation.restart_controller()
        simulation.advance(0, 0, crash=True)
        simulation.flush()
    kinds = [record[0] for record in simulation.records() if record[0] in ("TrialRetried", "TrialFailed")]
    assert kinds == ["TrialRetried", "TrialRetried", "TrialFailed"] and simulation.core.is_finished()


def test_trials_are_made_lazily_and_within_max_concurrent():
    assert len(Simulation(0, num_samples=10**9).trials()) == Plan.max_pending
    simulation = Simulation(0, num_samples=10, max_concurrent=2)
    while not simulation.core.is_finished():
        assert len(simulation.ranks) <= 2
        simulation.step()
    assert len(simulation.trials()) == 10


def test_a_spent_time_budget_ends_running_trials_and_leaves_the_rest_to_a_resume():
    simulation = Simulation(0, num_samples=6)
    simulation.step()
    simulation.core.on_time_budget_spent(1.0)
    simulation.flush()
    assert sorted(trial.status for trial in simulation.finish()) == ["PENDING"] * 4 + ["TERMINATED"]
    simulation.restart_controller()
    assert simulation.core.is_finished()
    simulation.restart_controller(is_new_call=True)
    assert [trial.status for trial in simulation.finish()] == ["TERMINATED"] * 6


def test_late_trials_cost_no_more_calls_or_bytes_than_early_ones():
    simulation = Simulation(0, epochs=1, num_samples=10_100)

    def run_until(count):
        while len(simulation.core.ledger.trials) < count:
            simulation.step()

    def cost_of_a_thousand():
        calls, first = 0, len(simulation.journal)

        def count(frame, event, argument):
            nonlocal calls
            calls += 1

        sys.setprofile(count)
        try:
            run_until(len(simulation.core.ledger.trials) + 1000)
        finally:
            sys.setprofile(None)
        return calls, sum(map(len, simulation.journal[first:]))

    early = cost_of_a_thousand()
    run_until(9000)
    assert cost_of_a_thousand() == pytest.approx(early, rel=0.05)


def test_a_trial_that_repeats_results_up_to_its_recorded_stop_is_not_stopped_earlier():
    class StopsOnceAndThenAlways(tune.FIFOScheduler):
        has_stopped = False

        def on_trial_result(self, controller, trial, result):
            self.has_stopped |= result["epoch"] == 2
            return tune.Decision.STOP if self.has_stopped else tune.Decision.CONTINUE

    simulation = Simulation(0, scheduler=StopsOnceAndThenAlways)
    while not any(record[0] == "StopDecided" for record in simulation.records()):
        simulation.step()
    simulation.restart_controller()  # The checkpoint of that iteration was not yet committed.
    assert [len(trial.history) for trial in simulation.finish()] == [2]


@pytest.mark.parametrize("seed", range(30))
def test_reports_that_were_read_together_count_as_if_each_came_alone(seed):
    def run(is_together):
        rng = Random(seed)
        stop = rng.choice([None, {"training_iteration": 25}, {"epoch": 25}])
        scheduler = rng.choice([tune.FIFOScheduler] * 3 + [lambda: tune.ASHA(max_t=20)])
        simulation = Simulation(seed, scheduler=scheduler, num_samples=1, stop=StopRule(stop))
        core, epochs = simulation.core, itertools.count(1)
        odd = [{"shard": "s"}, {"wait": WAIT_FOR_DECISION}, {"step": 7}, {"metrics": {"loss": "text"}}]
        for _ in range(8):
            generation = rng.choice([0] * 5 + [-1])
            reports = [
                Report({"loss": 1.0, "epoch": next(epochs)})._replace(**rng.choice(odd + [{}] * 40))
                for _ in range(5)
            ]
            if is_together:
                core.on_reports(0, generation, 0, reports, 0.0)
            else:
                for report in reports:
                    core.on_report(0, generation, 0, report, 0.0)
        return core.outbox.take(), core.ledger.trials[0].history, core.ledger.revision

    assert run(is_together=True) == run(is_together=False)
