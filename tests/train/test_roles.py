import argparse
import asyncio
import json
import os
import socket
import time

import pytest

import actorrt
from actorrt import train
from tests.support import is_gone, until
from tests.train.helpers import mark, wait_for


def describe(args, ctx):
    host, port = ctx.cluster_spec[ctx.job_name][ctx.task_index].split(":")
    with socket.socket() as sock:
        sock.bind((host, int(port)))
    task = json.loads(os.environ["TF_CONFIG"])
    assert task["cluster"] == ctx.cluster_spec
    assert task["task"] == {"type": ctx.job_name, "index": ctx.task_index}
    return {"task": (ctx.job_name, ctx.task_index), "spec": ctx.cluster_spec, "args": args}


@pytest.mark.parametrize("roles", [{"worker": 3, "chief": 1}, {"chief": [0], "worker": [1, 2, 3], "ps": []}])
async def test_every_task_knows_its_place_and_the_same_cluster(roles):
    async with actorrt.init(num_cpus=1):  # Fewer than there are tasks.
        values = await train.run_roles(describe, ["x"], roles)
    assert list(values) == list(roles) and values.get("ps", []) == []
    tasks = values["chief"] + values["worker"]
    assert [it["task"] for it in tasks] == [("chief", 0), ("worker", 0), ("worker", 1), ("worker", 2)]
    assert all((it["spec"], it["args"]) == (tasks[0]["spec"], ["x"]) for it in tasks)
    assert len({*tasks[0]["spec"]["chief"], *tasks[0]["spec"]["worker"]}) == 4


def show_gpus(folder, ctx):
    folder = getattr(folder, "folder", folder)
    if ctx.job_name == "ps":
        (folder / ".ps").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        (folder / ".ps").rename(folder / "ps")
        time.sleep(600)
    wait_for((folder / "ps").exists)
    return os.environ["CUDA_VISIBLE_DEVICES"]


@pytest.mark.parametrize(
    ("found", "keyword", "in_args", "workers", "ps"),
    [
        (0, None, None, ["", ""], ""),
        (2, None, None, ["0", "1"], ""),
        (6, None, 2, ["0,1", "2,3"], "4,5"),
        (2, 0, 2, ["", ""], ""),
    ],
)
async def test_the_gpu_count_is_the_keyword_else_that_of_args(tmp_path, found, keyword, in_args, workers, ps):
    args = argparse.Namespace(folder=tmp_path, num_gpus=in_args)
    async with actorrt.init(num_cpus=4, num_gpus=found):
        values = await train.run_roles(show_gpus, args, {"ps": 1, "worker": 2}, num_gpus=keyword)
    assert (values, (tmp_path / "ps").read_text()) == ({"ps": [None], "worker": workers}, ps)


@pytest.mark.parametrize("found", [0, 1])
async def test_gpus_that_are_not_there_are_an_error_that_says_what_is(found):
    async with actorrt.init(num_cpus=2, num_gpus=found):
        with pytest.raises(
            actorrt.Unschedulable, match=rf"2 task.s. need 1 GPU.s. each.*found are: {found} on node"
        ):
            await train.run_roles(describe, {"num_gpus": 1}, {"worker": 2})


@pytest.mark.parametrize("ending", ["success", "error", "cancel"])
async def test_services_end_with_the_workers_however_those_end(shared_cluster, tmp_path, ending):
    def task(args, ctx):
        if ctx.job_name != "worker":
            mark(tmp_path, ctx.job_name)
        wait_for(lambda: (tmp_path / "go").exists() and ctx.job_name == "worker")
        return 1 / (ending != "error" or ctx.task_index == 0)

    run = asyncio.create_task(train.run_roles(task, None, {"ps": 1, "evaluator": 1, "worker": 2}))
    await until(lambda: (tmp_path / "ps").exists() and (tmp_path / "evaluator").exists())
    run.cancel() if ending == "cancel" else (tmp_path / "go").touch()
    await asyncio.wait([run])
    if ending == "success":
        assert run.result() == {"ps": [None], "evaluator": [None], "worker": [1, 1]}
    elif ending == "error":
        assert (
            "Raised in worker 1" in str(run.exception())
            and type(run.exception().__cause__) is ZeroDivisionError
        )
    assert len((await train.run_roles(describe, None, {"worker": 4}, num_cpus=1))["worker"]) == 4
    assert all(is_gone(int((tmp_path / name).read_text())) for name in ("ps", "evaluator"))


@pytest.mark.parametrize(
    ("roles", "message"),
    [
        ({"ps": 2}, "needs a task that ends"),
        ({"worker": -1}, "at least 0"),
        ({"chief": [0], "worker": [0, 1]}, "under 'chief' and again under 'worker'"),
        (["worker"], "roles must be like"),
    ],
)
async def test_bad_roles(roles, message):
    with pytest.raises((TypeError, ValueError), match=message):
        await train.run_roles(describe, None, roles)


async def test_a_failure_after_a_checkpoint_gives_no_advice_that_only_train_run_could_take(shared_cluster):
    def fail(args, ctx):
        actorrt.report({}, checkpoint=actorrt.new_checkpoint(), wait=True)
        raise KeyError

    with pytest.raises(train.TrainError, match="Its logs are in") as caught:
        await train.run_roles(fail, None, {"worker": 1})
    assert caught.value.result.checkpoint and "name=" not in str(caught.value)
