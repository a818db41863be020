"""A controller that is killed in the middle of a commit."""

import os
import sys

import actorrt
from actorrt import train
from actorrt.train import runner
from actorrt.train.controller import TrainController
from tests.train.helpers import die


def dies_in_commits(folder):
    class Dying(TrainController):
        """Each incarnation gets one file operation further in the commit of iteration 2 than the last."""

        def __init__(self, spec):
            allowed, seen = len(os.listdir(folder)), []

            def on_event(event, args):
                is_change = event in ("open", "os.rename", "os.remove", "shutil.rmtree")
                if is_change and (seen or (event == "os.rename" and "checkpoint_000002" in str(args[1]))):
                    seen.append(event)
                    if len(seen) == allowed + 1:
                        (folder / str(allowed)).touch()
                        die()

            sys.addaudithook(on_event)
            super().__init__(spec)

    return Dying


def fit(config):
    rank, saved = actorrt.context().rank, actorrt.get_checkpoint()
    last = saved.metrics["step"] if saved else 0
    if saved:
        assert {path.name: path.read_text() for path in saved.local().iterdir()} == dict.fromkeys(
            "01", str(last)
        )
    for step in range(last + 1, 3):
        (folder := actorrt.new_checkpoint()).joinpath(str(rank)).write_text(str(step))
        actorrt.report({"restored": last}, checkpoint=folder, step=step, wait=True)


async def test_a_kill_at_any_point_of_a_commit_leaves_a_whole_checkpoint(cluster, tmp_path, monkeypatch):
    (deaths := tmp_path / "deaths").mkdir()
    monkeypatch.setattr(runner, "TrainController", dies_in_commits(deaths))
    result = await train.run(fit, num_workers=2, checkpoints=actorrt.CheckpointConfig(1))
    assert len(os.listdir(deaths)) >= 10, "the commit takes more operations than that"
    assert [(row["step"], row["restored"]) for row in result.history] == [(1, 0), (2, 1)]
    name = result.checkpoint.local().name
    assert sorted(os.listdir(result.path / "groups/0")) == [name, f"{name}.json"]
    assert [(result.checkpoint / rank).read_text() for rank in "01"] == ["2", "2"]
