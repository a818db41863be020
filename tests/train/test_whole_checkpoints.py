"""A checkpoint holds what its trial or its ranks saved: all of it, and nothing else."""

import os
import tempfile
from pathlib import Path

import actorrt
from actorrt import train, tune
from tests.train.helpers import restores_own_files


async def test_an_asynchronous_save_is_whole_though_it_is_reported_at_once(cluster):
    def fit(config):
        import torch
        import torch.distributed.checkpoint as dcp

        rank, saved = actorrt.context().rank, actorrt.get_checkpoint()
        state = {f"weights{rank}": torch.full([1000], -1.0 if saved else rank)}
        if saved:
            dcp.load(state, checkpoint_id=saved)
            assert state[f"weights{rank}"].tolist() == [rank] * 1000
            return {"is_whole": True}
        state = {name: tensor.float() for name, tensor in state.items()}
        dcp.async_save(state, checkpoint_id=(folder := actorrt.new_checkpoint()))
        actorrt.report({}, checkpoint=folder, wait=True)
        raise RuntimeError("once")

    result = await train.run(fit, num_workers=2, backend="torch", max_failures=1)
    assert result.metrics["is_whole"]


async def test_each_rank_gets_its_own_file_back(cluster):
    result = await train.run(restores_own_files, num_workers=2, max_failures=1)
    assert result.restarts == 1 and sorted(os.listdir(result.checkpoint)) == ["only-0", "only-1", "state"]
    assert not list(result.path.glob("groups/0/.staged*"))


async def test_a_write_after_the_last_report_fails_the_trial(cluster):
    def fit(config):
        actorrt.report({}, checkpoint=(folder := actorrt.new_checkpoint()))
        (folder / "model").touch()

    [trial] = await tune.run(fit, {})
    assert "lacks model" in str(trial.error)


def saves_to(config, root):
    x, place = config["x"], config["place"]
    names = {"shared": "ckpt", "id": actorrt.context().trial_id, "values": f"{place}-{x}", "stale": "stale"}
    folder = Path(tempfile.mkdtemp(dir=root) if place == "temporary" else root / names[place])
    folder.mkdir(exist_ok=True)
    (folder / (x if place == "stale" else "model")).write_text(x)
    actorrt.report({}, checkpoint=folder, wait=True)


async def test_a_folder_that_trials_share_is_refused_and_one_of_their_own_is_not(cluster, tmp_path):
    space = {
        "place": tune.grid_search(["shared", "id", "values", "temporary"]),
        "x": tune.grid_search(["p", "q"]),
    }
    for trial in await tune.run(saves_to, space, data={"root": tmp_path}):
        if trial.config["place"] == "shared":
            assert "new_checkpoint()" in str(trial.error) and trial.checkpoint is None
        else:
            assert (trial.checkpoint / "model").read_text() == trial.config["x"]


async def test_trials_may_take_turns_with_a_folder_unless_files_are_left_in_it(cluster, tmp_path):
    space = {"place": tune.grid_search(["shared", "stale"]), "x": tune.grid_search(["p", "q"])}
    results = await tune.run(saves_to, space, data={"root": tmp_path}, max_concurrent=1)
    assert [trial.config for trial in results if trial.error] == [{"place": "stale", "x": "q"}]
