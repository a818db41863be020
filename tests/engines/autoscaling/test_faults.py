"""A real head and autoscaler, with an engine that lets them down."""

import asyncio
import contextlib
import json
import os
import re
import signal

import actorrt
from actorrt.engines.autoscaling import autoscaler
from actorrt.engines.autoscaling.autoscaler import Autoscaler, start_autoscaler, stop_autoscaler
from actorrt.engines.autoscaling.node_types import ScalingSettings, node_type_of
from actorrt.engines.base import EngineError, UnitState
from actorrt.engines.local_engine import LocalEngine
from actorrt.testing import Cluster
from tests.support import cli, overview, until


class Unreliable(LocalEngine):
    """It refuses type a, queues b for ever, and runs c. The queue is a folder, so it outlives a process."""

    async def start_nodes(self, name, group, head_address):
        if group.type == "a":
            raise EngineError("quota exceeded")
        if group.type == "b":
            return (self.queue / name).write_text(str(os.getpid()))
        return await super().start_nodes(name, group, head_address)

    async def states(self):
        await asyncio.sleep(self.delay_s)
        if (self.queue.parent / "garbled").exists():
            raise KeyError("items")
        queued = {name: UnitState("pending", None, "Priority") for name in os.listdir(self.queue)}
        return queued | await super().states()

    async def stop(self, name):
        if (self.queue.parent / "down").exists():
            raise EngineError("the controller is down")
        (self.queue / name).unlink(missing_ok=True)
        await super().stop(name)


class Where:
    def kind(self):
        return actorrt.context().node_labels["kind"]


@contextlib.asynccontextmanager
async def scaling(monkeypatch, folder, kinds, *, least=0, delay_s=0, **settings):
    (queue := folder / "queue").mkdir()

    class WithUnreliable(Autoscaler):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self._engine = Unreliable(self._engine.prefix, {}, self._engine.token)
            self._engine.queue, self._engine.delay_s = queue, delay_s

    given = {"resources": {"CPU": 1}, "min_workers": least, "max_workers": 1}
    types = [node_type_of(kind, {**given, "labels": {"kind": kind}}) for kind in kinds]
    async with Cluster() as cluster:
        await cluster.add_node(num_cpus=0)
        async with actorrt.init(cluster.address):
            with monkeypatch.context() as patch:
                patch.setattr(autoscaler, "Autoscaler", WithUnreliable)
                await start_autoscaler(cluster.address, ScalingSettings(types=types, **settings))
            yield cluster, queue


async def test_work_runs_on_the_type_that_works_and_status_shows_the_others(monkeypatch, tmp_path):
    async with scaling(monkeypatch, tmp_path, "abc", start_timeout_s=3) as (_, queue):
        actor = await actorrt.options(num_cpus=1).spawn(Where)
        assert await actor.kind() == "c"
        await until(lambda: not os.listdir(queue))
        shown = (await asyncio.to_thread(cli, "status")).stdout
    assert "A a node could not be launched: quota exceeded. Backs off from that type for 5 s." in shown
    assert "A b node did not join in 3 s (Priority). Backs off" in shown
    assert re.search(r"a +0 +0 +0-1.*\n +b +0 +0 +0-1.*\n +c +1 +0 +0-1", shown)


async def test_nodes_stay_while_the_engine_cannot_be_asked(monkeypatch, tmp_path):
    async def shows_the_failure():
        return "Cannot ask the engine: 'items'" in json.dumps(await overview())

    async with scaling(monkeypatch, tmp_path, "c"):
        actor = await actorrt.options(num_cpus=1).spawn(Where)
        (tmp_path / "garbled").touch()
        await until(shows_the_failure)
        assert await actor.kind() == "c"
        (tmp_path / "garbled").unlink()


async def test_a_stop_releases_what_a_killed_autoscaler_had_queued(monkeypatch, tmp_path):
    async with scaling(monkeypatch, tmp_path, "b", least=1, delay_s=0.2) as (cluster, queue):
        pid = await until(lambda: "".join(path.read_text() for path in queue.iterdir()))
        os.kill(int(pid), signal.SIGKILL)
        await stop_autoscaler(cluster.address)
        assert not os.listdir(queue)


async def test_a_stop_names_what_the_engine_would_not_release(monkeypatch, tmp_path, caplog):
    async with scaling(monkeypatch, tmp_path, "b", least=1) as (cluster, queue):
        [name] = await until(lambda: os.listdir(queue))
        (tmp_path / "down").touch()
        await stop_autoscaler(cluster.address)
    assert f"Cannot release {name}: the controller is down" in caplog.text
