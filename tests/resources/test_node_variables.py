"""Which of its node's variables a worker gets."""

import os
import sys

import actorrt
from actorrt import train
from actorrt._util.environment import variables_set
from actorrt.node.env.host_variables import merge
from actorrt.wire.auth.tokens import TOKEN_VARIABLE, load_token
from tests.support import run_script
from tests.workers import Plain


def variables():
    return dict(os.environ)


async def test_workers_keep_their_nodes_variables(actorrt_cluster, monkeypatch, tmp_path):
    monkeypatch.delenv("LIBRARY_PATH", raising=False)
    private = {TOKEN_VARIABLE: os.fsdecode(load_token(create=False)), "SLURM_PROCID": "3", "RANK": "3"}
    for name in "ab":
        own = {"NCCL_SOCKET_IFNAME": name, f"ONLY_{name}": "1", "LIBRARY_PATH": "/node:/both"}
        with variables_set(own | private):
            await actorrt_cluster.add_node(num_cpus=1, labels={"name": name})
    await actorrt.init()

    def on(name, **env):
        return actorrt.options(label_selector={"name": name}, env=env).spawn(Plain)

    first = await on("a")
    for actor in (first, await on("a", ACTORRT_START="cold")):
        seen = await actor.run(variables)
        assert (seen["NCCL_SOCKET_IFNAME"], seen["LIBRARY_PATH"]) == ("a", "/node:/both")
        assert not private.keys() & seen.keys()
    seen = await (await on("a", NCCL_SOCKET_IFNAME="mine", LIBRARY_PATH="/both:/mine")).run(variables)
    assert (seen["NCCL_SOCKET_IFNAME"], seen["LIBRARY_PATH"]) == ("mine", "/both:/mine:/node")

    def spawn_on_the_other():
        os.environ["FROM_WORKER"] = "1"
        return actorrt.block(actorrt.block(on("b")).run(variables))

    seen = await first.run(spawn_on_the_other)
    assert (seen["NCCL_SOCKET_IFNAME"], seen["FROM_WORKER"], "ONLY_a" in seen) == ("b", "1", False)

    def note(config):
        (tmp_path / os.environ["NCCL_SOCKET_IFNAME"]).write_text(os.environ.get("SLURM_PROCID", "none"))

    await train.run(note, num_workers=2, storage=tmp_path / "runs")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["none", "none"]


def test_what_the_caller_deletes_stays_unset(tmp_path):
    source = """
        import asyncio, os, actorrt
        from actorrt.testing import Cluster

        class Peek:
            def see(self, name):
                return os.environ.get(name)

        async def delete(name):
            del os.environ[name]
            assert await (await actorrt.spawn(Peek)).see(name) is None

        async def main():
            os.environ["SET_HERE"] = "1"
            async with actorrt.init():
                await delete("SET_HERE")
            async with Cluster() as cluster:
                await cluster.add_node()
                async with actorrt.init():
                    await delete("INHERITED")

        asyncio.run(main())
    """
    run_script(tmp_path, source, env={"INHERITED": "1"})


def test_on_another_host_the_node_knows_its_own_hardware():
    caller = dict.fromkeys(["NCCL_SOCKET_IFNAME", "NCCL_IB_HCA", "GLOO_SOCKET_IFNAME", "HF_HOME"], "caller")
    node = dict.fromkeys(["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME", "HF_HOME", "PYTHONPATH"], "node")
    caller.update(HIP_VISIBLE_DEVICES="3", LD_LIBRARY_PATH="")
    node.update(LD_LIBRARY_PATH=":/usr/local/nvidia/lib64")
    profile = {"env": caller, "changed": ["GLOO_SOCKET_IFNAME"], "executable": "/another/python"}
    assert merge(profile, node, same_host=False) == {
        "NCCL_SOCKET_IFNAME": "node",
        "NCCL_IB_HCA": "caller",
        "GLOO_SOCKET_IFNAME": "caller",
        "HF_HOME": "caller",
        "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
    }
    stored_by_0_1_0 = {"env": caller, "executable": sys.executable}
    assert merge(stored_by_0_1_0, node, same_host=True) == {
        **caller,
        "LD_LIBRARY_PATH": "/usr/local/nvidia/lib64",
        "PYTHONPATH": "node",
    }
