"""Notices of stalled runs: the rules without processes, and then real ranks."""

import os
import signal

import pytest

from actorrt.gang.control import commands
from actorrt.gang.control.stalls import SAMPLE_S
from actorrt.gang.stack_text import compare_stacks
from tests.elastic.rig import Rig
from tests.launch.agents import Agents, write_script
from tests.support import run_script, wait_until

# Every worker imports this first, so that a controller samples fifty times as fast.
HURRY = """
import sys

def hurry(event, args):
    if event == "import" and (driver := sys.modules.get("actorrt.gang.control.driver")):
        driver.SAMPLE_S = 0.1

sys.addaudithook(hurry)
"""


class Watched(Rig):
    written = 0

    def sample(self, duration_s, prints=False, stopped=(), ranks=range(2)):
        """The notices that are given in that time."""
        notices = []
        for _ in range(round(duration_s / SAMPLE_S)):
            self.written += prints
            self.core.stalls.on_sample_due()
            self.flush()
            for read in self.take(commands.SampleActivity):
                activity = {rank: {"written": self.written, "is_stopped": rank in stopped} for rank in ranks}
                self.core.stalls.on_activity(*read, activity)
            self.flush()
            assert not [it for it in self.commands if isinstance(it, commands.KillRanks)]
            notices += [it.text for it in self.take(commands.ShowStacks)]
        return notices

    def step(self):
        self.report(0)
        self.report(1)


def test_a_stall_is_told_within_a_minute_once_and_kills_nothing():
    rig = Watched(2)
    for _ in range(20):
        rig.step()
        assert not rig.sample(5)
    rig.report(0)
    assert not rig.sample(35)
    [notice] = rig.sample(20)
    assert notice.startswith("No report and no output for 40 s.")
    assert not rig.sample(10_000) and rig.gang().is_whole


def test_a_gap_that_the_run_has_had_before_is_no_stall():
    rig = Watched(2)
    assert len(rig.sample(305)) == 1
    rig.step()
    assert not rig.sample(890)
    [notice] = rig.sample(60)
    assert "The longest gap before was about 300 s." in notice


def test_output_is_progress_and_ranks_without_a_process_are_not_quiet():
    rig = Watched(2)
    assert not rig.sample(1000, ranks=())
    assert not rig.sample(1000, prints=True)
    assert len(rig.sample(45)) == 1


def test_a_stopped_rank_is_named_at_once_and_its_pause_is_not_learned():
    rig = Watched(2)
    assert not rig.sample(5, stopped=[1]) and not rig.sample(5, prints=True)
    [notice] = rig.sample(10, prints=True, stopped=[1])
    assert "has stopped rank 1." in notice
    assert not rig.sample(1000, stopped=[1])
    rig.step()
    assert len(rig.sample(55)) == 1


def test_gangs_that_are_quiet_together_share_a_few_notices():
    notices = Watched(2, groups=50).sample(1000)
    assert len(notices) == 3 and "47 more are as quiet" in notices[0]


@pytest.mark.parametrize(
    ("places", "services", "odd"),
    [
        (["a", "a", "b"], (), "rank 2"),
        (["load", "torch/distributed/c10d"], (), "rank 0"),
        (["a", "b"], (), None),
        (["a", "a", "serve"], [2], None),
    ],
)
def test_the_odd_rank_is_named(places, services, odd):
    stacks = [f'Thread 0x1 (most recent call first):\n  File "/{it}.py", line 1 in f' for it in places]
    first = compare_stacks(dict(enumerate(stacks)), services).splitlines()[0]
    assert first == f"The odd one out: {odd}." if odd else first.startswith("Stacks of")


@pytest.fixture
def hurried(tmp_path):
    (folder := tmp_path / "site").mkdir()
    (folder / "sitecustomize.py").write_text(HURRY)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))}


def test_a_launched_script_that_stops_printing_is_told_of_and_so_is_a_stopped_rank(tmp_path, hurried):
    source = """
        import os, pathlib, time

        def load_batch():
            while not os.path.exists("finish"):
                time.sleep(0.05)

        def all_reduce():
            while not os.path.exists("finish"): time.sleep(0.05)

        pathlib.Path("pid-" + os.environ["RANK"]).write_text(str(os.getpid()))
        for step in range(30):
            print("step", step)
            time.sleep(0.05)
        print("last step")
        load_batch() if os.environ["RANK"] == "1" else all_reduce()
    """
    with Agents(tmp_path, "--nproc-per-node", 3) as agents:
        agent = agents.start(write_script(tmp_path, source), env=hurried)
        wait_until(lambda: "in all_reduce" in agent.output())
        before, _, notice = agent.output().partition("No report and no output")
        assert before.count("last step") == 3
        assert "The odd one out: rank 1." in notice and "Stacks of ranks 0, 2," in notice
        os.kill(pid := int((tmp_path / "pid-2").read_text()), signal.SIGSTOP)
        wait_until(lambda: "has stopped rank 2" in agent.output())
        os.kill(pid, signal.SIGCONT)
        agents.finish(agent)
        assert agent.output().count("No report and no output") == 1


def test_a_plain_trial_that_hangs_is_told_of_and_may_still_finish(tmp_path, hurried):
    source = """
        import pathlib, time
        import actorrt
        from actorrt import tune

        def evaluate():
            while "in evaluate" not in pathlib.Path("errors").read_text():
                time.sleep(0.05)

        def trial(config):
            actorrt.report({"loss": 2})
            evaluate()
            return {"loss": 1}

        print(actorrt.block(tune.run(trial, {}, progress=False))[0].last_result["loss"])
    """
    with open(tmp_path / "errors", "w") as errors:
        assert run_script(tmp_path, source, env=hurried, stderr=errors, timeout=30).stdout == "1\n"
    assert "trial 00000: No report and no output for" in (tmp_path / "errors").read_text()
