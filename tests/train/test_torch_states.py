"""States of tensors: their kinds, replicas under DDP, and shards at another world size."""

import os
import random
from collections import Counter

import pytest

import actorrt
from actorrt import train
from tests.train.helpers import die

pytestmark = pytest.mark.filterwarnings("ignore:.*other inputs")


def fit(config):
    """One function for all runs, so that they share the template that has imported torch."""
    if "attempt" in config:
        return save_a_tensor_on_rank_0(config)
    return train_sharded(config) if "steps" in config else save_assorted(config)


def build():
    import torch
    from torch.distributed.fsdp import fully_shard

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(4, 5), torch.nn.Linear(5, 1)).double()
    if torch.distributed.is_initialized():
        fully_shard(model)
    return model, torch.optim.Adam(model.parameters(), lr=0.1)


def train_sharded(config):
    import torch

    model, optimizer = build()
    first, saved = 0, actorrt.get_checkpoint()
    if saved:
        state = saved.load()
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        first = state["step"]
    for step in range(first + 1, config["steps"] + 1):
        optimizer.zero_grad()
        model(torch.arange(4.0).double() + step).square().sum().backward()
        optimizer.step()
        state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}
        actorrt.report({"first": first}, state=state)
        if step == config.get("dies_at"):
            torch.distributed.barrier()
            die()
    return None if torch.distributed.is_initialized() else model.state_dict()


async def test_shards_load_from_memory_at_another_world_size_and_whole(shared_cluster):
    import torch

    await train.run(fit, {"steps": 3, "dies_at": 2}, num_workers=2, backend="torch", max_failures=1, name="r")
    result = await train.run(fit, {"steps": 5}, num_workers=3, backend="torch", name="r")
    assert [row["first"] for row in result.history] == [0, 0, 2, 3, 3]
    alone = train_sharded({"steps": 5})
    torch.testing.assert_close(result.checkpoint.load()["model"], alone, rtol=1e-12, atol=1e-12)

    # As docs/reference/run-format.md has it.
    whole = torch.zeros(5, 4).double()
    for path in result.checkpoint.local().glob("**/state.pt"):
        shard = torch.load(path)["model"]["0.weight"]
        whole[tuple(slice(*runs[0]) for runs in shard["indexes"])] = shard["local_shard"]
    torch.testing.assert_close(whole, alone["0.weight"], rtol=1e-12, atol=1e-12)


def assorted():
    import numpy as np
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3), torch.nn.Linear(3, 3))
    model[2].weight = model[0].weight
    schedule = torch.optim.lr_scheduler.MultiStepLR(torch.optim.SGD(model.parameters(), lr=1), [2, 2])
    tree = {"children": []}
    tree["children"].append({"parent": tree})
    return {
        "tree": tree,
        "model": model.bfloat16().state_dict(),
        "schedule": schedule.state_dict(),
        "tensors": (torch.rand(400, 300).T, torch.eye(3).to_sparse(), torch.empty(0), torch.ones(2).bool()),
        "array": np.arange(200_000).reshape(400, 500)[:, ::2],
        7: random.Random(0).getstate(),
    }


def check_assorted(state):
    import torch

    expected = assorted()
    torch.testing.assert_close(state["model"], expected["model"], rtol=0, atol=0)
    torch.testing.assert_close(state["tensors"], expected["tensors"], rtol=0, atol=0, check_stride=True)
    assert state["model"]._metadata == expected["model"]._metadata
    assert state["model"]["0.weight"].data_ptr() == state["model"]["2.weight"].data_ptr()
    assert type(state["schedule"]["milestones"]) is Counter and state["schedule"] == expected["schedule"]
    assert (state["array"] == expected["array"]).all() and state[7] == expected[7]
    assert state["tree"]["children"][0]["parent"] is state["tree"]


def save_assorted(config):
    import torch

    context, saved = actorrt.context(), actorrt.get_checkpoint()
    if context.world_size == 1:
        with pytest.raises(ValueError, match=r"2 ranks .* different values for state\['seed'\]"):
            saved.load()
    elif saved is None:
        actorrt.report({}, state=assorted(), wait=True)
        raise RuntimeError("once")
    else:
        saved.load()["tensors"][0].zero_()
        check_assorted(saved.load())
        assert os.listdir(saved) == ["state.pt"]
        check_assorted(torch.load(saved / "state.pt", weights_only=False))
        statistics = {"bn.running_mean": torch.ones(2) * context.rank}
        actorrt.report({}, state={**statistics, "seed": context.rank})
    return {"size": context.world_size}


async def test_replicas_are_stored_once_and_what_differs_is_refused_at_another_size(shared_cluster):
    result = await train.run(fit, {"size": 2}, num_workers=2, max_failures=1, name="r")
    assert result.checkpoint.load()["seed"] == 0
    await train.run(fit, {"size": 1}, num_workers=1, name="r")


def save_a_tensor_on_rank_0(config):
    import torch

    rank, weights = actorrt.context().rank, torch.arange(100_000.0)
    if config["attempt"]:
        state = actorrt.get_checkpoint().load()
        assert state["rank"] == rank and (rank or (state["array"] == state["tensor"].numpy()).all())
    tensors = {} if rank else {"array": weights.numpy(), "tensor": weights}
    actorrt.report({"attempt": config["attempt"]}, state={"rank": rank, **tensors})


async def test_each_rank_gets_its_own_state_though_only_one_has_tensors(shared_cluster):
    for attempt in (0, 1):
        result = await train.run(fit, {"attempt": attempt}, num_workers=2, name="r")
    assert result.checkpoint.metrics["attempt"] == 1 and result.checkpoint.load()["rank"] == 0
