"""Each check of `make chaos` passes a real run, and fails once what it guards is damaged."""

import shutil
import subprocess
from collections import Counter

import psutil
import pytest

import actorrt
from tests.chaos import invariants, leftovers, task_rounds, witness, workloads
from tests.chaos.processes import Member
from tests.chaos.trainables import digest
from tests.support import leaving_no_process, overview, start_script


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A sweep's folder, and what the witness saw of it."""
    folder = tmp_path_factory.mktemp("chaos")
    with pytest.MonkeyPatch.context() as patch, leaving_no_process():
        patch.setenv("ACTORRT_HOME", str(folder / "home"))
        patch.setenv(witness.VARIABLE, str(folder / "witness"))
        actorrt.block(actorrt.init(num_cpus=3, labels={"side": "sweeps"}))
        results = actorrt.block(workloads.start("fifo-0", folder, step_s=0))
        witness.note("finished", "fifo-0", returned=digest(workloads.histories(results)))
        return folder / "fifo-0", witness.Witness().read()


def checkpoint(run):
    return next(iter(run.named_checkpoints()))


def see(run, kind, **fields):
    run.events.append({"kind": kind, "gang": 0, "generation": 0, **fields})


DAMAGE = {
    "histories have the lengths": lambda run: run.histories[0].pop(),
    "has the iterations": lambda run: run.histories[0][2].update(training_iteration=2),
    "does not go on from the step before": lambda run: run.histories[0][2].update(before="other"),
    "results differ": lambda run: run.histories[0][2].update(loss=run.histories[0][2]["loss"] + 1e-15),
    "is not whole: it has": lambda run: (checkpoint(run) / "state-0").write_text("0" * 16),
    "No such file": lambda run: shutil.rmtree(checkpoint(run)),
    "is left over": lambda run: (run.folder_of(0) / ".staged-0-abc").mkdir(),
    "is not in the journal": lambda run: see(run, "acknowledged", step=4, generation=1, state="other"),
    "is not in the history": lambda run: see(run, "acknowledged", step=4, state="other"),
    "began from step 2": lambda run: see(run, "began", step=2, generation=1),
    "other results than its folder has": lambda run: run.seen("finished")[0].update(returned="other"),
    "was not trained with": lambda run: run.outcome[0].config.update(lr=2),
    "was charged for": lambda run: run.records.append(
        ["TrialRetried", 0, "ActorDied", "Its creator ended.", ""]
    ),
}


@pytest.mark.parametrize("complaint", DAMAGE)
def test_damage_to_a_run_is_noticed(finished, tmp_path, complaint):
    path, events = finished
    undisturbed = invariants.FinishedRun(path, events)
    run = invariants.FinishedRun(shutil.copytree(path, tmp_path / path.name), [dict(it) for it in events])
    assert invariants.violations(run, undisturbed) == []
    DAMAGE[complaint](run)
    assert complaint in "\n".join(invariants.violations(run, undisturbed))


def test_giving_up_the_best_trial_is_noticed(finished):
    run = invariants.FinishedRun(*finished)
    worst, *_, best = sorted(run.histories, key=lambda history: -history[3]["loss"])
    del worst[4:]
    assert list(invariants.let_the_best_go_on(run)) == []
    del best[4:]
    assert list(invariants.let_the_best_go_on(run)) == ["the best trial at rung 4 went no further"]


def test_a_size_outside_the_range_is_noticed(finished):
    run = invariants.FinishedRun(*finished)
    assert list(invariants.kept_to_its_range(run)) == []
    run.histories[0][2]["ranks"] = 4
    assert list(invariants.kept_to_its_range(run)) == ["it ran with [1, 4] ranks"]


async def test_damage_to_a_round_of_tasks_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv(witness.VARIABLE, str(tmp_path / "witness"))
    async with actorrt.init(num_cpus=2, labels={"side": "sweeps"}):
        outcomes = await task_rounds.play("tasks-1", delay_s=0)
    starts = task_rounds.count_starts("tasks-1", witness.Witness().read())
    assert list(task_rounds.violations(task_rounds.FIRST_RUN, outcomes, starts)) == []
    once, retried = outcomes[0], outcomes[-1]
    for complaint, outcome, count in [
        ("ran 2 times", once, 2),
        ("never ran", once, 0),
        ("gave wrong", once | {"value": "wrong"}, 1),
        ("failed with KeyError", once | {"error": "KeyError: 1"}, 1),
        ("failed with ActorDied", retried | {"error": "ActorDied: killed"}, 1),
    ]:
        [violation] = task_rounds.violations("tasks-1", [outcome], {outcome["name"]: count})
        assert complaint in violation


@pytest.mark.parametrize("sort", ["socket", "file", "memfd"])
def test_a_descriptor_that_a_daemon_keeps_is_noticed(sort, tmp_path):
    # Not this process, whose collector may close an earlier test's descriptor meanwhile.
    source = """
        import os, socket, sys
        from actorrt._util import linux

        leak = {
            "socket": lambda: socket.socket().detach(),
            "file": lambda: os.open(__file__, os.O_RDONLY),
            "memfd": lambda: linux.create_shared_memory(1),
        }
        input("ready\\n")
        leak[sys.argv[1]]()
        input("leaked\\n")
    """
    with start_script(tmp_path, source, sort, stdin=subprocess.PIPE) as daemon:
        assert daemon.stdout.readline() == "ready\n"
        members = [Member(process := psutil.Process(daemon.pid), "daemon", None, 0)]
        usual = {"daemon": leftovers.holdings(process)}
        assert list(leftovers.in_idle_cluster(members, usual)) == []
        print(file=daemon.stdin, flush=True)
        assert daemon.stdout.readline() == "leaked\n"
        [violation] = leftovers.in_idle_cluster(members, usual)
        daemon.communicate("\n")
    assert f"'{sort}': 1" in violation


def test_a_process_or_shared_memory_that_stays_is_noticed(tmp_path):
    members = [Member(psutil.Process(), "template", "sweeps", 0)]
    (tmp_path / "segment").touch()
    assert len(list(leftovers.in_idle_cluster(members, Counter()))) == 1
    assert len(list(leftovers.after_stop(members, tmp_path, tmp_path))) == 2


async def test_a_reservation_that_stays_is_noticed(cluster):
    assert list(leftovers.in_status(await overview())) == []
    async with actorrt.placement_group([{"CPU": 1}]):
        assert len(list(leftovers.in_status(await overview()))) == 2
