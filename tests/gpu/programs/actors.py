"""Warm actors compute on the device that they were granted, two halves share it, and others do not see it."""

import asyncio
import time

import torch
from _common import DEVICE, NODE, ON_GPU, expect, is_warm, nvml_indexes

import actorrt
from actorrt.resources import nvml


class Model:
    def compute(self):
        square = torch.ones(64, 64, device=DEVICE)
        return is_warm(), (square @ square).sum().item()

    def devices(self):
        return actorrt.context().gpu_ids, torch.cuda.device_count(), torch.cuda.is_available()

    def uuid(self):
        return str(torch.cuda.get_device_properties(0).uuid)


async def main():
    async with actorrt.init(**NODE):
        halves = []
        for which in ("first", "second"):
            start_s = time.monotonic()
            halves.append(await actorrt.options(num_gpus=0.5).spawn(Model))
            expect(await halves[-1].compute(), (True, 64**3))
            print(f"From the spawn of the {which} actor to its result: {time.monotonic() - start_s:.2f} s")
        [gpu], *_ = await halves[0].devices()
        for half in halves:
            expect(await half.devices(), ([gpu], int(ON_GPU), ON_GPU))
        expect(await (await actorrt.spawn(Model)).devices(), ([], 0, False))
        if ON_GPU:
            indexes = nvml_indexes()
            expect(f"GPU-{await halves[0].uuid()}", nvml.list_gpus()[indexes[gpu]].uuid)
            expect(nvml.devices_in_use(indexes), {gpu})


asyncio.run(main())
