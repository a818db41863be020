import asyncio
import json
import os
import re
import signal
import time

import pytest

import actorrt
from actorrt import train, tune
from actorrt.actors.client import session
from actorrt.engines.autoscaling.autoscaler import stop_autoscaler
from actorrt.engines.autoscaling.node_types import read_cluster_file
from actorrt.testing import AutoscalingCluster
from actorrt.wire.messages import Drain
from tests.support import cli, overview, until


class Where:
    def node(self):
        return actorrt.context().node_id


async def live_nodes():
    return [node for node in await actorrt.nodes() if node.alive]


def has_nodes(count):
    async def check():
        return len(await live_nodes()) == count

    return check


async def test_the_minimum_is_launched_with_exactly_its_labels_and_replaced_when_lost():
    worker = {
        "resources": {"CPU": 1},
        "labels": {"region": "us"},
        "node_config": {},
        "min_workers": 1,
        "max_workers": 1,
    }
    async with (
        AutoscalingCluster({"CPU": 0}, {"worker": worker}, idle_timeout=0.1) as cluster,
        actorrt.init(),
    ):
        await cluster.wait_for_nodes()
        head, node = await live_nodes()
        assert node.labels == {"region": "us", "actorrt.io/node-id": node.id} and "CPU" not in head.resources
        actor = await actorrt.options(num_cpus=1, max_restarts=1, max_retries=1).spawn(Where)
        os.kill((await overview())["nodes"][1]["pid"], signal.SIGKILL)
        await until(lambda: session.current().lost_nodes)
        assert await actor.node() not in (head.id, node.id)
        with pytest.raises(actorrt.Unschedulable, match=r"the most that any node has is \{CPU: 1\}"):
            await actorrt.options(num_cpus=2).spawn(Where)


async def test_a_sweep_on_an_empty_cluster_grows_it_and_lets_it_shrink(tmp_path):
    def fit(config):
        (tmp_path / actorrt.context().node_id).touch()
        while len(os.listdir(tmp_path)) < 2:
            time.sleep(0.01)
        return 1

    types = {
        "cpu": {"resources": {"CPU": 1}, "max_workers": 2},
        "eu": {"resources": {"a": 1}, "labels": {"region": "eu"}, "max_workers": 1},
    }
    async with AutoscalingCluster({"CPU": 0}, types, idle_timeout=0.5) as cluster, actorrt.init():
        assert not (await tune.run(fit, {}, num_samples=6)).errors and len(os.listdir(tmp_path)) == 2
        await until(has_nodes(1))
        await cluster.restart_head()
        assert (await train.run(fit, num_workers=2)).metrics["value"] == 1
        actor = await actorrt.options(label_selector={"region": "eu"}).spawn(Where)
        await until(has_nodes(2))
        node_id = await actor.node()
        assert await session.current().head.request(Drain(node_id, 0, only_if_idle=True)) is None
        shown = (await asyncio.to_thread(cli, "status")).stdout
    assert re.search(r"eu +1 +0 +0-1", shown) and "Launches a eu node: for actor Where." in shown
    assert "it has been idle" in shown


async def test_work_that_comes_just_as_the_last_node_drains_gets_a_new_one():
    async with (
        AutoscalingCluster({"CPU": 0}, {"cpu": {"resources": {"CPU": 1}, "max_workers": 1}}, 0),
        actorrt.init(),
    ):
        used = set()
        while len(used) < 3:
            actor = await actorrt.options(num_cpus=1).spawn(Where)
            used.add(node_id := await actor.node())
            await actorrt.kill(actor)

            async def is_leaving(node_id=node_id):
                return any(
                    it["id"] == node_id and it["state"] != "alive" for it in (await overview())["nodes"]
                )

            await until(is_leaving)


async def test_elastic_training_grows_the_cluster_and_roles_get_a_gpu_node():
    def fit(config):
        while actorrt.context().world_size < 3:
            actorrt.report({"size": 0}, checkpoint=actorrt.new_checkpoint(), wait=True)
        return {"size": 3}

    types = {
        "cpu": {"resources": {"CPU": 2}, "max_workers": 2},
        "gpu": {"resources": {"CPU": 1, "GPU": 1}, "max_workers": 1},
    }
    async with AutoscalingCluster({"CPU": 0}, types, idle_timeout=0.3), actorrt.init():
        assert (await train.run(fit, num_workers=(1, 3))).metrics["size"] == 3
        assert [it["running"] for it in (await overview())["autoscaler"]["node_types"]][1] == 0
        found = await train.run_roles(lambda _, ctx: len(ctx.gpu_ids), None, {"worker": 1}, num_gpus=1)
        assert found == {"worker": [1]}
        await until(has_nodes(1))


async def test_stopping_neither_refuses_nor_fails_the_trials_of_a_sweep(tmp_path):
    def fit(config):
        (tmp_path / "up").touch()
        time.sleep(600)

    types = {"cpu": {"resources": {"CPU": 1}, "max_workers": 1}}
    async with AutoscalingCluster({"CPU": 0}, types) as cluster, actorrt.init(cluster.address):
        sweep = asyncio.create_task(tune.run(fit, {}, num_samples=2, name="n", storage=tmp_path))
        await until((tmp_path / "up").exists)
        await stop_autoscaler(cluster.address)

        async def both_wait():
            return len((await overview())["waiting"]) == 2 or sweep.done()

        await until(both_wait)
        assert not sweep.done() and not tune.load(tmp_path / "n").errors
        sweep.cancel()
        await asyncio.wait([sweep])


def test_a_cluster_started_from_a_file_scales_and_stops_whole(tmp_path):
    text = "node_types:\n  cpu:\n    resources: {CPU: 2}\n"
    text += "    labels: {version: 1.10, spot: no}\n    min_workers: 1\n    max_workers: 2\n"
    (tmp_path / "cluster.yaml").write_text(text)
    cli("start", "--head", "--port", 0, "--num-cpus", 0, "--autoscale", tmp_path / "cluster.yaml")
    try:
        deadline = time.monotonic() + 30
        while len(nodes := json.loads(cli("status", "--json").stdout)["nodes"]) < 2:
            assert time.monotonic() < deadline
    finally:
        cli("stop")
    assert (nodes[1]["labels"]["version"], nodes[1]["labels"]["spot"], nodes[1]["resources"]["CPU"]) == (
        "1.10",
        "no",
        2,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("engine: local", "line 1: there are no `node_types`"),
        ("engine: slrum\nnode_types: {a: {}}", "line 1: There is no engine 'slrum'"),
        (
            "node_types:\n  a: {resources: {CPU: 1}, max_worker: 1}",
            "line 2: unknown key 'max_worker'. Did you mean",
        ),
        ("node_types:\n  a: {resources: {CPU: 1}}", "line 2: .*needs `resources`.*and `max_workers`"),
        (
            "node_types:\n  a: {resources: {CPU: 1}, min_workers: 2, max_workers: 1}",
            "max_workers must be at least 2",
        ),
        ("node_types:\n  a: {resources: {CPU: 1}, max_workers: 1, labels: {actorrt.io/x: y}}", "is reserved"),
        (
            "node_types:\n  a: {resources: {CPU: 1}, max_workers: 1, node_config: {time: 5}}",
            "takes no options",
        ),
        (
            "idle_timeout: 5m\nnode_types:\n  a: {resources: {CPU: 1}, max_workers: 1}",
            "line 1: idle_timeout must be a number",
        ),
    ],
)
def test_a_mistake_in_a_cluster_file_is_shown_with_its_line(tmp_path, text, message):
    (tmp_path / "cluster.yaml").write_text(text)
    with pytest.raises(ValueError, match=message):
        read_cluster_file(str(tmp_path / "cluster.yaml"))
