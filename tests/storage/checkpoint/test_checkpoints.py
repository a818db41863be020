import json
import os
import pickle
from pathlib import Path

import pytest

from actorrt import Checkpoint, CheckpointConfig
from actorrt.storage.checkpoint import checkpoint_store as store
from actorrt.storage.checkpoint import rank_files
from actorrt.storage.checkpoint.names import checkpoint_name
from actorrt.storage.metrics import cost_of, find_metric, flatten


def shard(folder, generation=0, **files):
    path = Path(store.stage(str(folder), generation))
    for name, text in files.items():
        file = path / name.replace("__", "/")
        file.parent.mkdir(exist_ok=True)
        file.write_text(text)
    return path.name


def test_shards_merge_and_no_file_of_a_clash_is_lost(tmp_path):
    shards = [
        shard(tmp_path, same="s", clash="zero", parts__0="a"),
        shard(tmp_path, same="s", clash="one", parts__1="bb"),
    ]
    name = checkpoint_name(3, 0)
    store.commit(str(tmp_path), name, shards)
    assert (tmp_path / name / "clash").read_text() == "zero"
    manifest = json.loads((tmp_path / f"{name}.json").read_text())
    sizes = {"clash": 4, "same": 1, "parts/0": 1, "parts/1": 2, ".ranks/1-of-2/clash": 3}
    specific = {"world_size": 2, "files": ["clash"]}
    assert manifest == {"format_version": 1, "files": sizes, "empty_folders": [], "rank_specific": specific}
    assert sorted(os.listdir(tmp_path)) == [name, f"{name}.json"]
    store.delete(str(tmp_path), [name])
    assert os.listdir(tmp_path) == []


def test_a_rank_sees_its_own_file_where_another_saved_a_folder_and_the_reverse(tmp_path):
    shards = [shard(tmp_path, a="0", b__x="0", c__x="0"), None, shard(tmp_path, a__x="2", b="2", c__y="2")]
    store.commit(str(tmp_path), "done", shards)
    (view := tmp_path / "view").mkdir()
    rank_files.link_view(str(tmp_path / "done"), ".ranks/2-of-3", str(view))
    stored = json.loads((tmp_path / "done.json").read_text())["files"]
    remote_view = rank_files.as_seen_by(".ranks/2-of-3", stored)
    expected = {"a/x": "2", "b": "2", "c/x": "0", "c/y": "2"}
    assert {name: (view / name).read_text() for name in expected} == expected
    assert {
        name: (tmp_path / "done" / file).read_text() for name, file in remote_view.items() if name[0] != "."
    } == expected


def test_a_commit_does_not_open_pipes_or_follow_links(tmp_path):
    staged = shard(tmp_path, weights="w")
    os.mkfifo(tmp_path / staged / "pipe")
    (tmp_path / staged / "link").symlink_to("nowhere")
    store.commit(str(tmp_path), "done", [staged])
    assert json.loads((tmp_path / "done.json").read_text())["files"] == {"weights": 1}


def test_links_of_one_name_in_two_shards_are_compared_by_where_they_point(tmp_path):
    shards = [shard(tmp_path, config="c", **{f"a{rank}": "w"}) for rank in range(2)]
    for rank, name in enumerate(shards):
        (tmp_path / name / "latest").symlink_to(f"a{rank}")
        (tmp_path / name / "same").symlink_to("nowhere")
    store.commit(str(tmp_path), "done", shards)
    assert json.loads((tmp_path / "done.json").read_text())["rank_specific"]["files"] == ["latest"]
    assert os.readlink(tmp_path / "done" / "latest") == "a0"


def test_leftovers_go_but_not_kept_checkpoints_later_attempts_or_user_files(tmp_path):
    kept, unrecorded = checkpoint_name(1, 0), checkpoint_name(2, 0)
    for name in (kept, unrecorded):
        store.commit(str(tmp_path), name, [shard(tmp_path, a="1")])
    shard(tmp_path, generation=0, a="half")
    later = shard(tmp_path, generation=1)
    (tmp_path / "checkpoint_mine").write_text("")
    store.delete_leftovers(str(tmp_path), 0, {kept})
    assert set(os.listdir(tmp_path)) == {kept, f"{kept}.json", later, "checkpoint_mine"}


def test_a_checkpoint_is_path_like(tmp_path):
    (tmp_path / "epoch").write_text("3")
    checkpoint = pickle.loads(pickle.dumps(Checkpoint(tmp_path, metrics={"loss": 1})))
    assert (checkpoint / "epoch").read_text() == "3"
    assert os.listdir(checkpoint) == ["epoch"]
    assert (checkpoint.local(), checkpoint.uri) == (tmp_path, tmp_path.as_uri())
    assert checkpoint.metrics == {"loss": 1}


@pytest.mark.parametrize("bad", [{"num_to_keep": 0}, {"num_to_keep": 1.5}, {"mode": "best"}, {"metric": 1}])
def test_a_bad_retention_rule_names_its_argument(bad):
    with pytest.raises((ValueError, TypeError), match=next(iter(bad))):
        CheckpointConfig(**bad)


def test_metrics_are_found_by_path_and_only_numbers_have_a_cost():
    result = {"val": {"loss": 2, "top/1": 0.5}, "a/b": 1, "nan": float("nan"), "text": "x"}
    assert all(find_metric(result, name) is value for name, value in flatten(result))
    assert [cost_of(result, "val/loss", mode) for mode in ("min", "max")] == [2, -2]
    assert [cost_of(result, name, "min") for name in ("nan", "text", "val", "absent")] == [None] * 4
