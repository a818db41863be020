"""A checkpoint holds what its trial or its ranks saved: all of it, and nothing else."""

import os
import tempfile
import time
from pathlib import Path
from unittest import mock

import pytest

import actorrt
from actorrt import train, tune
from actorrt.gang.rank.restoring import for_rank
from actorrt.gang.rank.staging import Staging
from actorrt.storage.checkpoint import checkpoint_store
from actorrt.storage.checkpoint.remote_checkpoints import upload_shard
from tests.train.helpers import restores_own_files


async def test_each_rank_gets_its_own_file_back(shared_cluster):
    result = await train.run(restores_own_files, num_workers=2, max_failures=1)
    assert result.restarts == 1 and sorted(os.listdir(result.checkpoint)) == ["only-0", "only-1", "state"]
    assert not list(result.path.glob("groups/0/.staged*"))


@pytest.mark.parametrize("scheme", ["", "local://"])
def test_at_another_size_a_replicated_model_is_restored_and_a_ranks_own_file_is_refused(tmp_path, scheme):
    import torch

    shards, folder = [], f"{scheme}{tmp_path}/gang"
    for rank in range(2):
        staged = Path(checkpoint_store.stage(str(tmp_path), 0))
        state = (norm := torch.nn.BatchNorm1d(2)).state_dict()
        norm(torch.full([2, 2], rank + 1.0))  # As under DDP, only the running statistics differ.
        with mock.patch("torch.serialization.location_tag", return_value=f"cuda:{rank}"):
            torch.save(state, staged / "model.pt")
        torch.save({**state, "weight": state["weight"] * rank}, staged / "shard.pt")
        (staged / "rng").write_text(str(rank))
        upload_shard(str(staged), f"local://{tmp_path}/gang")
        shards.append(staged.name)
    checkpoint_store.commit(folder, "saved", shards)

    saved = for_rank(actorrt.Checkpoint(f"{folder}/saved"), 2, 3, None)
    assert torch.load(saved / "model.pt", map_location="cpu")["running_mean"][0] == pytest.approx(0.1)
    for name in ("shard.pt", "rng", "."):
        with pytest.raises(
            ValueError, match=r"2 ranks that saved .* different contents for '(rng|shard.pt)'"
        ):
            saved / name
    assert (saved / ".ranks/1-of-2/rng").read_text() == "1"
    assert (actorrt.Checkpoint(str(saved)) / "rng").read_text() == "0"


async def test_a_write_after_the_last_report_fails_the_trial(shared_cluster):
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


async def test_a_folder_that_trials_share_is_refused_and_one_of_their_own_is_not(shared_cluster, tmp_path):
    space = {
        "place": tune.grid_search(["shared", "id", "values", "temporary"]),
        "x": tune.grid_search(["p", "q"]),
    }
    for trial in await tune.run(saves_to, space, data={"root": tmp_path}):
        if trial.config["place"] == "shared":
            assert "new_checkpoint()" in str(trial.error) and trial.checkpoint is None
        else:
            assert (trial.checkpoint / "model").read_text() == trial.config["x"]


async def test_trials_may_take_turns_with_a_folder_unless_files_are_left_in_it(shared_cluster, tmp_path):
    space = {"place": tune.grid_search(["shared", "stale"]), "x": tune.grid_search(["p", "q"])}
    results = await tune.run(saves_to, space, data={"root": tmp_path}, max_concurrent=1)
    assert [trial.config for trial in results if trial.error] == [{"place": "stale", "x": "q"}]


def test_files_that_a_trial_left_count_as_older_however_soon_the_next_one_starts(tmp_path):
    (folder := tmp_path / "shared").mkdir()
    has_older_files = []

    def ask(*question):
        has_older_files.append(question[-1])
        return True

    for name in "pq":
        staging = Staging(str(tmp_path / name), 0, ask, time.time_ns(), [])
        (folder / name).touch()
        staging.take(str(folder))
        staging.close()
    assert has_older_files == [False, True]


@pytest.mark.parametrize("kind", ["sweep", "training"])
async def test_a_retry_never_starts_from_a_checkpoint_that_was_written_too_late(shared_cluster, kind):
    def fit(config):
        if saved := actorrt.get_checkpoint():
            return {"restored": saved.metrics["step"]}
        for step in (1, 2):
            actorrt.report({}, checkpoint=(folder := actorrt.new_checkpoint()), step=step, wait=True)
        (folder / "optimizer.pt").touch()
        return None

    if kind == "sweep":
        [done] = await tune.run(fit, {}, max_failures=1)
    else:
        done = await train.run(fit, num_workers=1, max_failures=1)
    assert done.last_result["restored"] == done.checkpoint.metrics["step"] == 1
