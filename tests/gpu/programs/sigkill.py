"""A SIGKILL frees the device's memory, also that of the worker's child, and the next worker can use it."""

import asyncio
import os
import signal
import subprocess
import sys
import time

import torch
from _common import DEVICE, NODE, ON_GPU, memory_in_use
from support import until

import actorrt

SIZE_BYTES = 1 << (30 if ON_GPU else 28)
CHILD = f"""
import signal, torch
held = torch.ones({SIZE_BYTES}, dtype=torch.uint8, device={DEVICE!r})
print(held[0].item(), flush=True)
signal.pause()
"""


class Holder:
    def hold(self):
        self.held = torch.ones(SIZE_BYTES, dtype=torch.uint8, device=DEVICE)
        self.child = subprocess.Popen([sys.executable, "-c", CHILD], stdout=subprocess.PIPE)
        assert int(self.child.stdout.readline()) == self.held[0].item() == 1
        return os.getpid()


async def kill_one():
    holder = await actorrt.options(num_gpus=1).spawn(Holder)
    before = memory_in_use()
    pid = await holder.hold()
    taken = memory_in_use() - before
    assert taken > 1.9 * SIZE_BYTES, taken
    start_s = time.monotonic()
    os.kill(pid, signal.SIGKILL)
    await until(lambda: memory_in_use() - before < SIZE_BYTES / 8)
    print(f"{taken >> 20} MiB were free {time.monotonic() - start_s:.2f} s after the kill.")


async def main():
    async with actorrt.init(**NODE):
        await kill_one()
        await kill_one()


asyncio.run(main())
