import json
import os
import shutil
import socket
import sys

import pytest

import actorrt
from actorrt import CheckpointConfig, train
from tests.support import overview, run_script
from tests.train.helpers import report_step, restored_step


def show_place(config):
    context = actorrt.context()
    seen = {"env": dict(os.environ), "context": vars(context), "preempting": context.preempting}
    (config["folder"] / f"{context.replica_group}-{context.rank}").write_text(json.dumps(seen))


def places(folder, count, group=0):
    return [json.loads((folder / f"{group}-{rank}").read_text()) for rank in range(count)]


async def test_ranks_across_nodes_get_torchruns_variables_and_no_outer_ones(
    actorrt_cluster, tmp_path, monkeypatch
):
    outer = {
        "SLURM_PROCID": "7",
        "SLURM_NTASKS": "9",
        "OMPI_COMM_WORLD_RANK": "7",
        "PMI_RANK": "7",
        "NODE_RANK": "3",
    }
    for name, value in {**outer, "RANK": "7", "SLURM_JOB_ID": "42"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    nodes = [await actorrt_cluster.add_node(num_cpus=count) for count in (4, 2)]
    await train.run(show_place, {"folder": tmp_path}, num_workers=3, num_cpus=2, name="job", max_failures=5)
    seen = places(tmp_path, 3)
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "GROUP_RANK", "GROUP_WORLD_SIZE")
    assert ["".join(it["env"][name] for name in names) for it in seen] == ["030202", "131202", "230112"]
    fields = ("rank", "world_size", "local_rank", "local_world_size", "node_rank")
    assert [[it["context"][name] for name in fields] for it in seen] == [
        [0, 3, 0, 2, 0],
        [1, 3, 1, 2, 0],
        [2, 3, 0, 1, 1],
    ]
    assert [it["context"]["node_id"] for it in seen] == [nodes[0].id, nodes[0].id, nodes[1].id]
    assert len({(it["env"]["MASTER_ADDR"], it["env"]["MASTER_PORT"]) for it in seen}) == 1
    for it in seen:
        env = it["env"]
        assert not outer.keys() & env.keys() and not it["preempting"]
        assert (env["SLURM_JOB_ID"], env["OMP_NUM_THREADS"], env["MASTER_ADDR"]) == ("42", "2", "127.0.0.1")
        assert [env[f"TORCHELASTIC_{name}"] for name in ("RUN_ID", "RESTART_COUNT", "MAX_RESTARTS")] == [
            "job",
            "0",
            "5",
        ]


async def test_local_rank_indexes_each_ranks_own_gpu(tmp_path):
    async with actorrt.init(num_cpus=4, num_gpus=4):
        await train.run(show_place, {"folder": tmp_path}, num_workers=2, num_gpus=2)
    seen = places(tmp_path, 2)
    for it in seen:
        visible = it["env"]["CUDA_VISIBLE_DEVICES"].split(",")
        assert sorted(visible) == ["0", "1", "2", "3"]
        assert visible[int(it["env"]["LOCAL_RANK"])] == it["context"]["gpu_ids"][0]
    assert not set(seen[0]["context"]["gpu_ids"]) & set(seen[1]["context"]["gpu_ids"])


async def test_without_torch_the_master_port_is_the_users_to_bind(cluster):
    def fit(config):
        if actorrt.context().rank == 0:
            with socket.socket() as sock:
                sock.bind((os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])))
            return {"torch": "torch" in sys.modules}
        return None

    assert (await train.run(fit, num_workers=2)).metrics["torch"] is False


async def test_shards_make_one_checkpoint_and_the_best_and_latest_are_kept(shared_cluster, tmp_path):
    def fit(config, offset):
        rank = actorrt.context().rank
        for loss in (3, 1, 2, 5, 4):
            folder = actorrt.new_checkpoint()
            (folder / f"shard-{rank}").write_text(str(loss))
            actorrt.report({"loss": loss + offset + 100 * rank}, checkpoint=folder)

    kept = CheckpointConfig(num_to_keep=2, metric="loss", mode="min")
    result = await train.run(
        fit, num_workers=3, data={"offset": 10}, checkpoints=kept, storage=tmp_path, name="r"
    )
    assert [row["loss"] for row in result.history] == [13, 11, 12, 15, 14]
    assert {path.name: path.read_text() for path in result.best_checkpoint.local().iterdir()} == {
        f"shard-{rank}": "1" for rank in range(3)
    }
    assert result.checkpoint.metrics == result.metrics and result.restarts == 0
    folders = sorted(path.name for path in (tmp_path / "r/groups/0").iterdir() if path.is_dir())
    assert folders == [f"checkpoint_00000{iteration}-0" for iteration in (2, 3, 5)]
    shutil.move(tmp_path / "r", tmp_path / "moved")
    loaded = train.load(tmp_path / "moved")
    assert loaded.history == result.history and (loaded.checkpoint / "shard-2").read_text() == "4"


async def test_one_function_may_yield_return_or_be_async(shared_cluster):
    def yields(config):
        yield 0
        yield {"a": 1}

    async def returns(config):
        return {"rank": actorrt.context().rank}

    assert [next(iter(row)) for row in (await train.run(yields, num_workers=2)).history] == ["value", "a"]
    assert [row["rank"] for row in (await train.run(returns, num_workers=2, num_cpus=0)).history] == [0]


def count_to(config):
    for step in range(restored_step() + 1, config["to"] + 1):
        report_step(step)


async def test_a_finished_run_is_returned_as_it_is_or_goes_on_with_another_config(shared_cluster, tmp_path):
    place = {"num_workers": 2, "name": "r", "storage": tmp_path}
    first = await train.run(count_to, {"to": 2}, **place)
    again = await train.run(count_to, {"to": 2}, **place, resume="must")
    assert (again.history, again.restarts) == (first.history, 0)
    with pytest.warns(UserWarning, match=r"config\['to'\] was 2 and is now 4") as warned:
        longer = await train.run(count_to, {"to": 4}, **{**place, "num_workers": 3})
    assert warned[0].filename == __file__
    assert [(row["n"], row["world"]) for row in longer.history] == [(1, 2), (2, 2), (3, 3), (4, 3)]
    with pytest.raises(train.TrainError, match="already holds a training run"):
        await train.run(count_to, {"to": 4}, **place, resume="never")
    with pytest.raises(actorrt.tune.TuneError, match="holds a training run, not a sweep"):
        actorrt.tune.load(longer.path)


async def test_a_finished_run_with_no_checkpoint_is_not_overwritten(shared_cluster):
    await train.run(lambda config: config, {"a": 1}, num_workers=1, name="r")
    with pytest.raises(train.TrainError, match="no checkpoint to go on from"):
        await train.run(lambda config: config, {"a": 2}, num_workers=1, name="r")


async def test_callbacks_are_those_of_a_sweep(shared_cluster):
    class Recorder(list):
        def on_trial_start(self, trial):
            self.append(("start", trial.id, trial.config))

        async def on_trial_result(self, trial, result):
            self.append(result["n"])

        def on_trial_end(self, trial):
            self.append(("end", trial.last_result["n"]))

    await train.run(count_to, {"to": 2}, num_workers=2, name="r", callbacks=[seen := Recorder()])
    assert seen == [("start", "r", {"to": 2}), 1, 2, ("end", 2)]


@pytest.mark.parametrize(
    "size", [{"num_workers": 5}, {"num_workers": (5, 9)}, {"num_workers": 2, "replica_groups": 3}]
)
async def test_a_gang_that_can_never_fit_is_refused_and_holds_nothing(shared_cluster, size):
    with pytest.raises(actorrt.Unschedulable, match=r"[56] bundles .*CPU: 4"):
        await train.run(count_to, {"to": 1}, **size)
    assert (await train.run(count_to, {"to": 1}, num_workers=4)).metrics["world"] == 4
    assert not (await overview())["waiting"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"num_workers": 0}, "num_workers must be at least 1"),
        ({"num_workers": (4, 2)}, r"write \(2, 4\)"),
        ({"num_workers": (1, 2, 3)}, "a count or a pair"),
        ({"num_workers": 1.5}, "whole number"),
        ({"backend": "nccl"}, "must be 'torch' or None"),
        ({"min_replica_groups": 2}, "more than replica_groups=1"),
        ({"resources": [{"CPU": 1}]}, "one worker's bundle"),
        ({"progress_timeout": 0}, "above 0 seconds"),
        ({"progress_timeout": "learn"}, "seconds or 'auto'"),
        ({"preemption_grace": None}, "finite number"),
        ({"checkpoints": CheckpointConfig(metric="loss")}, "both a metric and a mode"),
        ({"data": {"x": 1}}, r"called as count_to\(config, x=...\)"),
        ({"detached": True}, "needs a `name`"),
    ],
)
async def test_bad_arguments_are_refused_before_anything_starts(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await train.run(count_to, **{"num_workers": 1, **arguments})
    assert not os.listdir(os.environ["ACTORRT_HOME"])


def test_a_script_shows_its_progress_and_its_ranks_output(tmp_path):
    source = """
        import actorrt
        from actorrt import train

        def fit(config):
            print("hello from", actorrt.context().rank)
            actorrt.report({"loss": 0.5})

        run = train.run(fit, num_workers=2, num_cpus=0.5, name="r", storage="runs")
        print(actorrt.block(run).metrics["loss"])
    """
    ran = run_script(tmp_path, source)
    assert "hello from 1" in ran.stdout and ran.stdout.endswith("0.5\n")
    assert "Generation 0 starts with 2 rank(s) on 1 node(s).\nFinished at iteration 1" in ran.stderr
    assert "0 restart(s): loss=0.5" in ran.stderr
    assert (tmp_path / "runs/r/groups/0/rank-1.log").read_text() == "hello from 1\n"


async def test_a_misspelt_checkpoint_metric_is_an_error(shared_cluster):
    def fit(config):
        for loss in (1, 3, 2):
            actorrt.report({"val_loss": loss}, checkpoint=actorrt.new_checkpoint(), wait=True)

    keep = actorrt.CheckpointConfig(1, metric="val/loss", mode="min")
    with pytest.raises(train.TrainError, match="Did you mean 'val_loss'") as caught:
        await train.run(fit, num_workers=1, checkpoints=keep)
    assert list(caught.value.result.path.glob("groups/0/checkpoint_000001*"))
    with pytest.raises(actorrt.tune.TuneError, match="which `checkpoints` needs"):
        await actorrt.tune.run(fit, {}, checkpoints=keep)
