import asyncio
import signal
import socket

import pytest

import actorrt
from actorrt.gang.rank.ports import claim_port
from tests.launch.agents import OBEDIENT, Agents, c10d, launch, names, write_script
from tests.support import overview, until, wait_until


def test_static_agents_keep_their_ranks_roles_and_environments(tmp_path):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(
        tmp_path, "--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", claim_port()
    ) as agents:
        late = agents.start("--node-rank", 1, "--role", "reader", script, "late", env={"OWN": "1"})
        first = agents.start("--node-rank", 0, "--nproc-per-node", 2, script, "first")
        world = agents.world(0)
        agents.finish(first, late)
    columns = (
        "RANK",
        "LOCAL_RANK",
        "LOCAL_WORLD_SIZE",
        "GROUP_RANK",
        "ROLE_NAME",
        "ROLE_RANK",
        "ROLE_WORLD_SIZE",
    )
    assert [" ".join(seen[name] for name in columns) for seen in world] == [
        "0 0 2 0 default 0 2",
        "1 1 2 0 default 1 2",
        "2 0 1 1 reader 0 1",
    ]
    assert names(world) == ["first", "first", "late"] and [seen.get("OWN") for seen in world] == [
        None,
        None,
        "1",
    ]
    assert {(seen["MASTER_ADDR"], seen["GROUP_WORLD_SIZE"]) for seen in world} == {("127.0.0.1", "2")}


def test_an_agent_may_leave_in_any_way_and_come_back(tmp_path):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, *c10d("1:2", "--rdzv-conf", "last_call_timeout=0")) as agents:
        server = agents.start(script, "server")
        assert names(agents.world(0)) == ["server"]
        for index, number in enumerate([signal.SIGINT, signal.SIGTERM, signal.SIGKILL]):
            guest = agents.start(script, "guest")
            assert names(agents.world(2 * index + 1)) == ["server", "guest"]
            guest.send_signal(number)
            [seen] = agents.world(2 * index + 2)
            assert (seen["argv"], seen["TORCHELASTIC_RESTART_COUNT"]) == (["server"], "0") and guest.wait(30)
        agents.finish(server)


def test_one_restart_count_for_the_launch_and_a_spare_that_steps_in(tmp_path):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, *c10d("2:3", "--max-restarts", 3, "--rdzv-conf", "last_call_timeout=0")) as agents:
        a = agents.start("--rdzv-conf", "is_host=1,last_call_timeout=0", script, "a")
        b = agents.start("--rdzv-conf", "is_host=0,last_call_timeout=0", script, "b")
        agents.world(0)
        c = agents.start(script, "c")
        assert names(agents.world(1)) == ["a", "b", "c"]
        spare = agents.start(script, "spare")
        wait_until(lambda: "waits as a spare" in spare.output())
        for generation, rank in ((1, 0), (2, 1)):
            (tmp_path / f"fail-{generation}-{rank}").touch()
            agents.world(generation + 1)
        b.kill()
        worlds = [agents.world(4)]
        if len(worlds[0]) == 2:  # The spare's slot may come a moment after the restart.
            worlds.append(agents.world(5))
        last = 3 + len(worlds)
        assert names(worlds[-1]) == ["a", "c", "spare"]
        assert {seen["TORCHELASTIC_RESTART_COUNT"] for seen in worlds[-1]} == {"2"}
        (tmp_path / f"fail-{last}-2").touch()
        (tmp_path / f"fail-{last + 1}-0").touch()
        assert [agent.wait(30) for agent in (a, c, spare)] == [1, 1, 1]
        for agent in (a, c, spare):
            assert "That was failure 4, with --max-restarts 3.\nFirst cause: Rank 0 " in agent.output()


@pytest.mark.parametrize("victim", [0, 1])
def test_a_fixed_launch_with_no_restarts_ends_when_an_agent_is_lost(tmp_path, victim):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, "--nnodes", 2, "--master-port", claim_port()) as agents:
        pair = [agents.start("--node-rank", rank, script) for rank in range(2)]
        agents.world(0)
        pair.pop(victim).kill()
        assert pair[0].wait(30) == 1 and "--max-restarts is 0" in pair[0].output()
        assert victim == 0 or "down to 1 of the 2 agents" in pair[0].output()


def test_an_agent_on_the_endpoints_host_takes_over_from_the_one_that_served(tmp_path):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, *c10d("1:2", "--max-restarts", 5, "--rdzv-conf", "last_call_timeout=0")) as agents:
        server = agents.start(script, "server")
        agents.world(0)
        heir = agents.start(script, "heir")
        (tmp_path / "fail-1-1").touch()
        agents.world(2)
        wait_until(lambda: "1 of 5 restarts used" in heir.output())
        server.kill()
        wait_until(lambda: "Trying to join the launch again" in heir.output())
        [seen] = agents.world(3)
        assert (seen["argv"], seen["TORCHELASTIC_RESTART_COUNT"]) == (["heir"], "1")
        agents.finish(heir)


async def test_agents_join_an_existing_cluster_and_leave_nothing_in_it(actorrt_cluster, tmp_path):
    await actorrt_cluster.add_node(num_cpus=1)
    await actorrt.init()
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, "--nnodes", "1:2", "--rdzv-backend", "actorrt", "--rdzv-id", "job") as agents:
        first = agents.start("--rdzv-conf", "last_call_timeout=0", script, "first")
        await asyncio.to_thread(agents.world, 0)
        second = agents.start(script, "second")
        await asyncio.to_thread(agents.world, 1)
        await actorrt_cluster.restart_head()
        first.terminate()
        assert names(await asyncio.to_thread(agents.world, 2)) == ["second"]
        assert (await overview())["resources"]["CPU"] == 1
        await asyncio.to_thread(agents.finish, second)

    async def is_empty():
        seen = await overview()
        return (
            not (seen["actors"] or seen["placement_groups"]) and sum(it["alive"] for it in seen["nodes"]) == 1
        )

    await until(is_empty)


def test_an_agent_with_another_token_is_told_what_to_set(tmp_path):
    script = write_script(tmp_path, OBEDIENT)
    with Agents(tmp_path, *c10d("1:2", "--rdzv-conf", "last_call_timeout=0")) as agents:
        server = agents.start(script)
        agents.world(0)
        stranger = agents.start(script, env={"ACTORRT_HOME": str(tmp_path / "other")})
        assert stranger.wait(30) == 1 and "Set ACTORRT_TOKEN" in stranger.output()
        misfit = agents.start("--nnodes", "1:3", script)
        assert misfit.wait(30) == 1 and "--nnodes 1:2" in misfit.output()
        agents.finish(server)


def test_launches_on_defaults_do_not_collide_and_a_taken_port_is_named(tmp_path):
    script = write_script(
        tmp_path, "import os, socket; socket.socket().bind(('', int(os.environ['MASTER_PORT'])))"
    )
    with Agents(tmp_path) as agents:
        assert [agent.wait(60) for agent in [agents.start(script), agents.start("--standalone", script)]] == [
            0,
            0,
        ]
    with socket.create_server(("127.0.0.1", 0)) as held:
        ran = launch(tmp_path, "--master-port", port := held.getsockname()[1], script)
    assert ran.returncode == 1 and f"Port {port} on 127.0.0.1 is taken" in ran.stderr


def test_too_few_agents_are_waited_for_only_so_long(tmp_path):
    ran = launch(tmp_path, *c10d("2", "--rdzv-conf", "join_timeout=0.5"), write_script(tmp_path, ""))
    assert ran.returncode == 1 and "only 1 of the 2 agents" in ran.stderr
