"""Warm ranks train with NCCL in a world of one, and with gloo when two share the device."""

import asyncio

import torch
from _common import DEVICE, NODE, ON_GPU, expect, is_warm
from torch import distributed

import actorrt
from actorrt import train


def fit(config):
    context = actorrt.context()
    expect("nccl" in distributed.get_backend(), config["nccl"])
    total = torch.full((4,), context.rank + 1.0, device=DEVICE)
    distributed.all_reduce(total)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1).to(DEVICE))
    model(torch.full((1, 1), context.rank + 1.0, device=DEVICE)).sum().backward()
    return {"total": total[0], "gradient": model.module.weight.grad[0, 0], "warm": is_warm()}


async def main():
    async with actorrt.init(**NODE):
        for count, expected in ((1, [1, 1]), (2, [3, 1.5])):
            config, shape = {"nccl": ON_GPU and count == 1}, {"num_workers": count, "num_gpus": 1 / count}
            result = await train.run(fit, config, **shape, backend="torch", progress=False)
            expect([result.metrics["total"], result.metrics["gradient"]], expected)
            print(f"{count} rank(s) computed the right sums.")
    assert result.metrics["warm"]


asyncio.run(main())
