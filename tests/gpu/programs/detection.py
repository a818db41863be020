"""NVML finds the GPUs, and tells their model and their use."""

import asyncio

from _common import ON_GPU, expect

import actorrt
from actorrt.resources import nvml
from actorrt.resources.gpus import model_of
from actorrt.resources.offer import make_offer


async def main():
    physical, offer = nvml.list_gpus(), make_offer(None, None, None, None)
    print("NVML lists", physical)
    gpus = offer["devices"].get("GPU", [])
    assert gpus or not ON_GPU, "torch has a GPU, and the node offers none."
    expect(offer["real_gpus"], gpus)
    uses = nvml.measure(offer["nvml_indexes"])
    expect(list(uses), gpus)
    for use in uses.values():
        assert 0 <= use.utilization <= 1 and 0 <= use.memory < use.memory_total, use
    async with actorrt.init():
        [node] = await actorrt.nodes()
    expect(node.resources.get("GPU", 0), len(gpus))
    expect(node.labels.get("actorrt.io/accelerator-type"), model_of(uses[gpus[0]].name) if gpus else None)


asyncio.run(main())
