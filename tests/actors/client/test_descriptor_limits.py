"""Shared values need no descriptor or mapping each, and a limit on open files gives one clear error."""

import asyncio
import os
import resource

import numpy as np
import psutil
import pytest

import actorrt
from actorrt._util import linux
from actorrt.actors.client import session
from actorrt.testing import Cluster
from tests.support import descendants, run_script, until
from tests.workers import Plain

SIZE = 40_000  # Of 8 bytes each, which is enough to go through shared memory.


def test_many_more_values_than_descriptors_are_put_and_read(tmp_path):
    source = f"""
        import asyncio, re, resource, numpy as np, psutil, actorrt

        class Reader:
            async def read(self, refs):
                self.values = await asyncio.gather(*map(actorrt.get, refs))
                found = [(value[0], value[-1]) for value in self.values]
                for value in self.values:
                    value[:] = -1
                return found

            async def mapping_of(self, ref):
                value = await actorrt.get(ref)
                return next(line for line in open("/proc/self/maps") if contains(line, value))

        def contains(line, array):
            start, end = (int(part, 16) for part in line.split()[0].split("-"))
            return start <= array.ctypes.data < end

        async def main():
            async with actorrt.init(num_cpus=2):
                refs = [await actorrt.put(np.full({SIZE}, n)) for n in range(200)]
                refs += await asyncio.gather(*[actorrt.put(np.full({SIZE}, n)) for n in range(200, 400)])
                large = await actorrt.put(np.zeros(10 * {SIZE}))
                [node] = [it for it in psutil.Process().children(True) if it.name() == "actorrt-node"]
                assert node.num_fds() < 72, "room for workers"
                for _ in range(2):
                    reader = await actorrt.spawn(Reader)
                    assert await reader.read(refs) == [(n, n) for n in range(400)]
                    assert re.search("rw-p .*memfd", await reader.mapping_of(large))
                kept = [await actorrt.get(ref) for ref in refs]
                await asyncio.gather(*map(actorrt.free, refs))
                assert [value[-1] for value in kept] == list(range(400))

        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))
        asyncio.run(main())
    """
    assert run_script(tmp_path, source).stderr == ""


async def test_a_node_copies_more_values_than_it_has_descriptors():
    async def read(refs):
        return [value[-1] for value in await asyncio.gather(*map(actorrt.get, refs))]

    async with Cluster() as cluster:
        await cluster.add_node(num_cpus=1)
        far = await cluster.add_node(num_cpus=1, labels={"name": "far"})
        resource.prlimit(far.pid, resource.RLIMIT_NOFILE, (128, 128))
        async with actorrt.init():
            refs = [await actorrt.put(np.full(SIZE, n)) for n in range(200)]
            reader = await actorrt.options(label_selector={"name": "far"}).spawn(Plain)
            assert await reader.run(lambda: actorrt.block(read(refs))) == list(range(200))


@pytest.mark.usefixtures("cluster")
async def test_values_are_copied_once_mappings_are_scarce(monkeypatch):
    before = len(linux.Mapping.addresses)
    monkeypatch.setattr(linux, "_mappings_max", lambda: 2 * (before + 5))
    actor, ref = await actorrt.spawn(Plain), await actorrt.put(np.arange(SIZE))
    read = [await actorrt.get(ref) for _ in range(20)]
    returned = [await actor.run(np.full, SIZE, n) for n in range(40)]
    assert len(linux.Mapping.addresses) - before < 20
    for value in read:
        value += 1
    assert all((value == np.arange(SIZE) + 1).all() for value in read)
    assert [set(value.tolist()) for value in returned] == [{n} for n in range(40)]


def test_a_daemon_at_its_limit_refuses_a_spawn_and_goes_on(tmp_path):
    source = """
        import asyncio, resource, numpy as np, actorrt

        class Idle:
            def ping(self): return 1

        async def main():
            async with actorrt.init(num_cpus=2):
                actors = []
                try:
                    while True:
                        actors.append(await actorrt.spawn(Idle))
                except actorrt.ActorDied as error:
                    print(error)
                assert (await actorrt.get(await actorrt.put(np.ones(100_000)))).sum() == 100_000
                assert all(await asyncio.gather(*[actor.ping() for actor in actors]))
                await asyncio.gather(*map(actorrt.kill, actors[:3]))
                assert await (await actorrt.spawn(Idle)).ping() == 1

        resource.setrlimit(resource.RLIMIT_NOFILE, (80, 80))
        asyncio.run(main())
    """
    result = run_script(tmp_path, source)
    assert "actorrt-node" in result.stdout and "limit of 80 open files" in result.stdout
    assert "ulimit -n" in result.stdout
    assert result.stderr == ""


def use_all_descriptors(self):
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    self.files = []
    try:
        while True:
            self.files.append(os.open(os.devnull, os.O_RDONLY))
    except OSError:
        return


def give_descriptors_back(self):
    while self.files:
        os.close(self.files.pop())


@pytest.mark.usefixtures("cluster")
async def test_an_actor_at_its_limit_fails_what_needs_a_descriptor_and_goes_on(capfd):
    actor, other = await actorrt.spawn(Plain), await actorrt.spawn(Plain)
    ref = await actorrt.put(np.ones(SIZE))

    def read():
        return actorrt.block(actorrt.get(ref)).sum()

    assert await actor.run(read) == SIZE
    await actor.apply(use_all_descriptors)
    own_limit = r"Plain \(pid \d+\) has reached its limit of 100 open files.*ulimit -n"
    with pytest.raises(actorrt.ActorrtError, match=own_limit):
        await actor.run(read)
    with pytest.raises(actorrt.ActorrtError, match=own_limit):
        await actor.echo(np.ones(SIZE))
    with pytest.raises(actorrt.ActorrtError, match=f"Cannot connect to actor Plain.*{own_limit}"):
        await actor.run(lambda: actorrt.block(other.add()))
    for _ in range(2):  # Each thread has a connection of its own.
        with pytest.raises(actorrt.ActorrtError, match=r"Cannot connect to actor Plain.*limit on open files"):
            await asyncio.to_thread(lambda: actorrt.block(actor.add(), timeout=20))
    assert (await actor.run(np.ones, 10 * SIZE)).sum() == 10 * SIZE
    assert (await actorrt.get(await actor.run(lambda: actorrt.block(actorrt.put(np.ones(SIZE)))))).all()

    await actor.apply(give_descriptors_back)
    assert await asyncio.to_thread(lambda: actorrt.block(actor.add())) == 1
    assert (await actor.echo(np.ones(SIZE))).sum() == await actor.run(read) == SIZE
    assert capfd.readouterr().err == ""


@pytest.mark.usefixtures("cluster")
@pytest.mark.parametrize("name", ["actorrt-node", "actorrt-head"])
async def test_a_daemon_or_a_head_at_its_limit_turns_a_new_client_away(name, tmp_path):
    address = session.current().address
    [pid] = descendants(name=name)
    await until(lambda: psutil.Process(pid).num_fds() > 8)
    used = {int(fd) for fd in os.listdir(f"/proc/{pid}/fd")}
    limit = min(set(range(1000)) - used) + 1  # Its one free descriptor is reserved.
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (limit, limit))
    source = f"""
        import actorrt
        try:
            actorrt.block(actorrt.init({address!r}))
            actorrt.block(actorrt.put(1))
        except actorrt.ActorrtError as error:
            print(error)
    """
    result = run_script(tmp_path, source)
    assert f"Cannot reach the {name[-4:]}" in result.stdout and "limit on open files" in result.stdout
    assert result.stderr == ""
