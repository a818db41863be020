"""A full store goes on to the disk."""

import os
import resource
import stat

import numpy as np
import psutil
import pytest

import actorrt
from actorrt._util import linux
from actorrt.resources.offer import make_offer
from actorrt.testing import Cluster
from tests.support import command, overview, until
from tests.workers import Plain

MEGA = 1 << 20


def open_files(pid, beginning):
    """The status of each."""
    paths = [f"/proc/{pid}/fd/{fd}" for fd in os.listdir(f"/proc/{pid}/fd")]
    found = []
    for path in paths:
        try:
            found += [os.stat(path)] if os.readlink(path).startswith(str(beginning)) else []
        except FileNotFoundError:
            continue
    return found


async def store_of(node):
    return next(listed["store"] for listed in (await overview())["nodes"] if listed["id"] == node.id)


async def test_values_beyond_the_limit_are_kept_in_nameless_private_files(tmp_path, monkeypatch):
    if linux.is_in_memory(tmp_path):
        pytest.skip("The tests' folder is not on a disk.")
    monkeypatch.setenv("ACTORRT_MAX_STORE_BYTES", str(20 * MEGA))
    monkeypatch.setenv("ACTORRT_SPILL_DIR", str(tmp_path))
    sizes = [1000, 17 * MEGA, 5 * MEGA, 30 * MEGA, *[100_000] * 30, 6 * MEGA, 18 * MEGA, 17 * MEGA]

    def read_all(refs):
        arrays = (actorrt.block(actorrt.get(ref)) for ref in refs)
        return [(len(array), array.min(), array.max()) for array in arrays]

    async with Cluster() as cluster:
        near, far = await cluster.add_node(), await cluster.add_node(resources={"far": 1})
        await actorrt.init()
        refs = [await actorrt.put(np.full(size, n, np.uint8)) for n, size in enumerate(sizes)]
        assert sum(file.st_size for file in open_files(near.pid, "/memfd:actorrt")) <= 20 * MEGA
        files = open_files(near.pid, tmp_path)
        assert 4 <= len(files) < 10 and not os.listdir(tmp_path)
        assert {(stat.S_IMODE(file.st_mode), file.st_nlink) for file in files} == {(0o600, 0)}

        (await actorrt.get(refs[1]))[:] = 99
        for node in (near, far):
            reader = await actorrt.options(label_selector={"actorrt.io/node-id": node.id}).spawn(Plain)
            assert await reader.run(read_all, refs) == [(size, n, n) for n, size in enumerate(sizes)]

        async def is_settled(node):
            store = await store_of(node)
            has_all = store and store["memory"] + store["disk"] > sum(sizes)
            return has_all and store["memory"] <= store["memory_max"] == 20 * MEGA and store

        stores = [await until(lambda node=node: is_settled(node)) for node in (near, far)]
        assert [store["originals"] for store in stores] == [len(sizes), 0]
        assert "/20 MiB in memory" in command("status").stdout

        daemon = psutil.Process(near.pid)
        daemon.rlimit(resource.RLIMIT_FSIZE, (MEGA, resource.RLIM_INFINITY))  # As if its disk were full.
        with pytest.raises(actorrt.ActorrtError, match=r"no room for a shared value .*ACTORRT_SPILL_DIR"):
            await actorrt.put(np.zeros(19 * MEGA, np.uint8))
        assert (await actorrt.get(refs[-1]))[-1] == len(sizes) - 1

        refs.clear()
        await until(lambda: not any(open_files(node.pid, tmp_path) for node in (near, far)))
        assert len(await actorrt.get(await actorrt.put(np.zeros(19 * MEGA, np.uint8)))) == 19 * MEGA


@pytest.mark.parametrize(
    ("name", "value", "complaint"),
    [
        ("ACTORRT_MAX_STORE_BYTES", "4GB", "whole number of bytes"),
        ("ACTORRT_SPILL_DIR", "/no/such/folder", "must be a folder"),
        ("ACTORRT_SPILL_DIR", "/dev/shm", "must be on a disk"),
    ],
)
def test_a_bad_setting_is_refused_before_a_node_starts(monkeypatch, name, value, complaint):
    monkeypatch.setenv(name, value)
    with pytest.raises(ValueError, match=f"{name} .*{complaint}"):
        make_offer(1, 0, None, None)


def test_the_store_gets_a_share_of_the_nodes_memory():
    assert make_offer(1, 0, {"memory": 100 * MEGA}, None)["store_bytes_max"] == 30 * MEGA
