"""Warm trials train on quarters of the device, four at a time."""

import asyncio
from pathlib import Path

import torch
from _common import DEVICE, NODE, expect, is_warm
from support import wait_until

import actorrt
from actorrt import tune


def fit(config):
    weight = torch.zeros(1, device=DEVICE, requires_grad=True)
    Path(f"holding-{actorrt.context().trial_id}").touch()
    wait_until(lambda: len(list(Path().glob("holding-*"))) >= 4, timeout=60)
    optimizer = torch.optim.SGD([weight], lr=0.25)
    for _ in range(30):
        optimizer.zero_grad()
        (weight - config["target"]).square().sum().backward()
        optimizer.step()
    return {"weight": weight.round()[0], "warm": is_warm(), "device": weight.device.type}


async def main():
    async with actorrt.init(**NODE):
        results = await tune.run(
            fit, {"target": tune.grid_search(list(range(8)))}, num_gpus=0.25, progress=False
        )
    expect([trial.error for trial in results], [None] * 8)
    for trial in results:
        found = [trial.last_result[name] for name in ("weight", "warm", "device")]
        expect(found, [trial.config["target"], True, DEVICE])


asyncio.run(main())
