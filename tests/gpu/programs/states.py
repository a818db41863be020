"""A state on the GPU is copied as the stream left it, and loads from memory after a kill, sharded or not."""

import asyncio
import os
import signal
import time

import torch
from _common import DEVICE, NODE, ON_GPU, expect
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import actorrt
from actorrt import train

VALUES = 64 << 20 if ON_GPU else 1 << 20
STEPS = 4


def fit(config):
    torch.manual_seed(0)
    model = torch.nn.Linear(8, 8).to(DEVICE)
    fully_shard(model, mesh=init_device_mesh(DEVICE, (1,)))
    counts = torch.zeros(VALUES, device=DEVICE, dtype=torch.bfloat16)
    if saved := actorrt.get_checkpoint():
        state = saved.load()
        expect([state["counts"].device.type, state["model"]["weight"].device.type], ["cpu", DEVICE])
        model.load_state_dict(state["model"])
        expect(model.weight.full_tensor().unique().tolist(), [STEPS])
        expect([state["counts"].min().item(), state["counts"].max().item()], [STEPS, STEPS])
        return
    for step in range(1, STEPS + 1):
        with torch.no_grad():
            model.weight.fill_(step)
        counts += 1  # The kernel may still be running when the report begins.
        started_s = time.perf_counter()
        actorrt.report({"step": step}, state={"model": model.state_dict(), "counts": counts})
        held_ms = 1000 * (time.perf_counter() - started_s)
    print(f"The last report of {counts.nbytes >> 20} MiB on {DEVICE} took {held_ms:.1f} ms.", flush=True)
    os.kill(os.getpid(), signal.SIGKILL)


async def main():
    async with actorrt.init(**NODE):
        result = await train.run(
            fit, num_workers=1, num_gpus=1, backend="torch", max_failures=1, progress=False
        )
    expect([len(result.history), result.restarts], [STEPS, 1])
    expect(result.checkpoint.load()["model"]["weight"].unique().tolist(), [STEPS])
    expect(torch.load(result.checkpoint / "state.pt")["counts"].device.type, "cpu")
    assert not torch.cuda.is_initialized()


asyncio.run(main())
