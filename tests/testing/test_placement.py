import asyncio

import pytest

import actorrt
from tests.support import is_gone, overview, until
from tests.workers import Mixed, Plain


@pytest.fixture
async def nodes(actorrt_cluster):
    labels = [{"region": "us"}, {"region": "eu", "disk": "ssd"}, {}]
    added = [await actorrt_cluster.add_node(num_cpus=2, num_gpus=0, labels=own) for own in labels]
    async with actorrt.init():
        yield added


async def node_of(actor):
    return (await actor.run(actorrt.context)).node_id


async def where(**options):
    return await node_of(await actorrt.options(**options).spawn(Plain))


async def free_cpus():
    return [node.available["CPU"] for node in await actorrt.nodes() if node.alive]


async def waiting():
    return (await overview())["waiting"]


async def test_selectors_and_fallbacks_choose_the_node(nodes):
    us, eu, bare = (node.id for node in nodes)
    assert await where(label_selector={"region": "eu"}) == eu
    assert await where(label_selector={"region": "in(us,eu)", "disk": "!ssd"}) == us
    assert await where(label_selector={"region": "!in(us,eu)"}) == bare
    assert await where(label_selector=[{"region": "mars"}, {"region": "eu"}, {"region": "us"}]) == eu
    assert actorrt.context().node_labels == {"region": "us", "actorrt.io/node-id": us}
    with pytest.raises(actorrt.Unschedulable, match=r"regoin.*exist: disk=ssd, region=eu, region=us\."):
        await where(label_selector={"regoin": "us"})


async def test_actors_that_ask_for_nothing_are_spread(nodes):
    assert sorted([await where() for _ in range(6)]) == sorted([node.id for node in nodes] * 2)


@pytest.mark.parametrize(
    ("strategy", "count", "distinct"),
    [("PACK", 2, 1), ("PACK", 4, 2), ("STRICT_PACK", 2, 1), ("SPREAD", 4, 3), ("STRICT_SPREAD", 3, 3)],
)
async def test_a_group_places_its_bundles_and_takes_its_actors_with_it(nodes, strategy, count, distinct):
    async with actorrt.placement_group([{"CPU": 1}] * count, strategy) as group:
        assert sum(await free_cpus()) == 6 - count
        actors = [
            await actorrt.options(num_cpus=1, placement_group=group, bundle=n).spawn(Plain)
            for n in range(count)
        ]
        assert len({await node_of(actor) for actor in actors}) == distinct
        pids = [await actor.pid() for actor in actors]
    assert all(map(is_gone, pids))
    assert await free_cpus() == [2, 2, 2]


@pytest.mark.parametrize(("strategy", "count"), [("PACK", 7), ("STRICT_PACK", 3), ("STRICT_SPREAD", 4)])
async def test_a_group_that_can_never_fit_reserves_nothing(nodes, strategy, count):
    with pytest.raises(
        actorrt.Unschedulable, match=rf"{count} bundles.*{strategy}.*\{{CPU: 2\}}.*\{{CPU: 6\}} in all"
    ):
        async with actorrt.placement_group([{"CPU": 1}] * count, strategy):
            pass
    assert await free_cpus() == [2, 2, 2]
    assert (await overview())["placement_groups"] == []


async def test_a_waiting_group_holds_nothing_and_is_not_starved(nodes):
    async def hold_everything():
        async with actorrt.placement_group([{"CPU": 2}] * 3):
            return await free_cpus()

    blocker = await actorrt.options(num_cpus=1).spawn(Plain)
    large = asyncio.create_task(hold_everything())
    await until(waiting)
    small = asyncio.create_task(actorrt.options(num_cpus=1).spawn(Plain))

    async def both_wait():
        return len(await waiting()) == 2

    await until(both_wait)
    assert await free_cpus() == [1, 2, 2]
    await actorrt.kill(blocker)
    assert await large == [0, 0, 0]
    await small


async def test_a_cancelled_reservation_lets_the_others_go_on(nodes):
    await actorrt.options(num_cpus=1).spawn(Plain)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0.05), actorrt.placement_group([{"CPU": 2}] * 3):
            pass
    await actorrt.options(num_cpus=2).spawn(Plain)


async def test_a_bundle_is_a_ledger_of_its_own(nodes):
    async with actorrt.placement_group([{"CPU": 1}], label_selector={"region": "eu"}) as group:
        first = await (await actorrt.spawn(Mixed)).create(num_cpus=0.75, placement_group=group)
        assert await node_of(first) == nodes[1].id
        with pytest.raises(actorrt.Unschedulable, match=r"offers it only \{CPU: 1\}"):
            await where(num_cpus=2, placement_group=group)
        second = asyncio.create_task(where(num_cpus=0.5, placement_group=group))
        await until(waiting)
        await actorrt.kill(first)
        assert await second == nodes[1].id
        with pytest.raises(ValueError, match="from 0 to 0"):
            actorrt.options(placement_group=group, bundle=1)
    with pytest.raises(actorrt.Unschedulable, match="was released"):
        await where(placement_group=group)


async def test_a_group_ends_with_its_creator(nodes):
    async def reserve_for_good():
        asyncio.held = actorrt.placement_group([{"CPU": 2}] * 2)
        await asyncio.held.__aenter__()

    creator = await actorrt.spawn(Mixed)
    await creator.run_async(reserve_for_good)
    assert sum(await free_cpus()) == 2
    await actorrt.kill(creator)
    assert sum(await free_cpus()) == 6


async def test_a_bundle_that_is_lost_with_its_node_is_placed_again(nodes, actorrt_cluster):
    async with actorrt.placement_group([{"CPU": 1}] * 2, "STRICT_SPREAD") as group:
        options = {"num_cpus": 1, "placement_group": group, "max_restarts": 5, "max_retries": 5}
        actors = [await actorrt.options(bundle=n, **options).spawn(Plain) for n in range(2)]
        await actorrt_cluster.remove_node(nodes[1])
        assert [await node_of(actor) for actor in actors] == [nodes[0].id, nodes[2].id]
        await actorrt_cluster.remove_node(nodes[2])
        with pytest.raises(actorrt.ActorrtError, match=r"has lost bundles.*no node is left"):
            await actors[1].add()
        assert await actors[0].add() == 1
        newcomer = await actorrt_cluster.add_node(num_cpus=1)
        assert await where(bundle=1, **options) == newcomer.id


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([[]], "at least one"),
        ([[{"CPU": 0}]], "ask for something"),
        ([{"CPU": 1}], "list of dicts"),
        ([[{"CPU": 1}], "pack"], "STRICT_PACK"),
    ],
)
def test_a_malformed_group_is_refused_at_once(arguments, words):
    with pytest.raises((TypeError, ValueError), match=words):
        actorrt.placement_group(*arguments)
