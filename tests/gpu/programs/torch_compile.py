"""torch.compile works in a warm trial, and in the next, whose template has imported the compiler."""

import asyncio
import os

import torch
from _common import DEVICE, NODE, expect, is_warm

import actorrt
from actorrt import tune


def fit(config):
    def loss(x):
        return (x.sin() * config["scale"]).square().sum()

    x = torch.linspace(0, 1, 256, device=DEVICE, requires_grad=True)
    [compiled] = torch.autograd.grad(torch.compile(loss, fullgraph=True)(x), x)
    [eager] = torch.autograd.grad(loss(x), x)
    torch.testing.assert_close(compiled, eager, rtol=1e-4, atol=1e-4)
    return {"warm": is_warm()}


async def main():
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["TRITON_CACHE_DIR"] = os.path.abspath("cache")
    async with actorrt.init(**NODE):
        results = await tune.run(fit, {"scale": tune.grid_search([2, 3])}, num_gpus=1, progress=False)
    expect([trial.error for trial in results], [None, None])
    expect([trial.last_result["warm"] for trial in results], [True, True])


asyncio.run(main())
