"""A run's data is each worker's to change, and large arrays are still stored once for each node."""

import numpy as np
import pytest

import actorrt
from actorrt import train, tune
from actorrt.testing import Cluster

LARGE = 1 << 18


def make_data():
    import pandas as pd  # Here, or every process that collects the tests would import both.
    import torch

    frozen = np.zeros(LARGE)
    frozen.flags.writeable = False
    return {
        "arrays": [np.zeros(3), np.zeros(LARGE), np.zeros((512, 512)).T, np.zeros(LARGE)[::2], frozen],
        "frames": [pd.DataFrame({"a": np.zeros(size)}) for size in (3, LARGE)],
        "tensors": [torch.zeros(3), torch.zeros(LARGE)],
    }


def mapping_of(address):
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, end = (int(part, 16) for part in line.split()[0].split("-"))
            if start <= address < end:
                return line.split()
    return None


def change(config, arrays, frames, tensors):
    seen = sum(float(it.sum()) for it in (*arrays, *tensors, *(frame["a"] for frame in frames)))
    for array in (*arrays, *tensors):
        array += 1
    for frame in frames:
        frame.iloc[0, 0] = 1
    addresses = [arrays[1].ctypes.data, tensors[1].data_ptr(), frames[1]["a"].to_numpy().ctypes.data]
    [(_, mode, _, _, inode, name, *_)] = {tuple(mapping_of(address)) for address in addresses}
    assert (mode, name) == ("rw-p", "/memfd:actorrt")
    return {"seen": seen, "node": actorrt.context().node_id, "file": inode}


def change_small(config, x):
    x += 1
    return {"sum": float(x.sum())}


async def test_writes_to_data_stay_in_their_worker_on_every_node():
    async with Cluster() as cluster:
        for _ in range(2):
            await cluster.add_node(num_cpus=1)
        async with actorrt.init():
            for detached in (False, True):
                options = {"name": f"run-{detached}", "detached": detached, "progress": False}
                trials = await tune.run(change, {}, data=make_data(), num_samples=4, **options)
                results = [trial.last_result for trial in trials]
                assert [result["seen"] for result in results] == [0] * 4
                assert len({(it["node"], it["file"]) for it in results}) == len(
                    {it["node"] for it in results}
                )
            result = await train.run(change, data=make_data(), num_workers=2, progress=False)
            assert result.metrics["seen"] == 0


@pytest.mark.parametrize("detached", [False, True])
async def test_small_data_is_writable_too(actorrt_session, detached):
    options = {"name": "run", "detached": detached, "progress": False}
    trials = await tune.run(change_small, {}, data={"x": np.zeros(3)}, num_samples=3, **options)
    assert [trial.last_result["sum"] for trial in trials] == [3] * 3
