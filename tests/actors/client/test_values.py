import collections
import dataclasses
import enum
import math
import os
import signal
import threading

import numpy as np
import pytest

import actorrt
from actorrt.actors.client.objects import ByValue, put_now
from tests.support import until
from tests.workers import Mixed, Plain, wait_for_file

pytestmark = pytest.mark.usefixtures("shared_cluster")

Point = collections.namedtuple("Point", "x y")
MEGA = 1 << 20


class Colour(enum.IntEnum):
    RED = 1


class Text(str):
    pass


@dataclasses.dataclass
class Box:
    content: object


VALUES = [
    *(None, True, 0, -(2**63), 2**64 - 1, 2**64, 1 << 100, -0.0, 1j, "", "\ud800 é", b"", bytearray(b"ab")),
    *((), (1, (2,)), [1, [2]], {1, 2}, frozenset([1]), Point(1, 2), {1: "a", (2, 3): "b"}),
    *(Colour.RED, Text("a"), Box([1]), collections.OrderedDict(a=1), np.float32(1.5), np.float64(1.5)),
    *({n: n for n in range(40_000)}, b"x" * (3 * MEGA), "y" * MEGA),
]


async def test_values_keep_their_exact_types():
    actor = await actorrt.spawn(Plain)
    for value in VALUES:
        for echoed in (await actor.echo(value), await actor.echo(value=value)):
            assert type(echoed) is type(value)
            assert repr(echoed) == repr(value)
    assert math.isnan(await actor.echo(math.nan))


async def test_shared_and_cyclic_references_survive():
    actor, loop = await actorrt.spawn(Plain), []
    loop.append(loop)
    first, second = await actor.echo((loop, loop))
    assert first is second is first[0]


async def test_a_class_that_comes_back_is_left_untouched():
    actor, before = await actorrt.spawn(Plain), Box.__init__
    await actor.echo(Box(1))
    assert Box.__init__ is before


async def test_an_unpicklable_argument_fails_alone_and_is_named():
    actor = await actorrt.spawn(Plain)
    before, bad, after = actor.add(), actor.echo({"model": [1, Box(threading.Lock())]}), actor.add()
    with pytest.raises(
        TypeError, match=r"Plain.echo's args\[0\]\['model'\]\[1\].content, of type _thread.lock"
    ):
        await bad
    assert [await before, await after] == [1, 2]


async def test_an_unpicklable_result_fails_alone_and_is_named():
    actor = await actorrt.spawn(Plain)
    with pytest.raises(TypeError, match=r"Plain.run's result\['lock'\]"):
        await actor.run(lambda: {"lock": threading.Lock()})
    assert await actor.add() == 1


async def test_an_unpicklable_closure_of_a_class_is_named():
    guard = threading.Lock()

    class Locked:
        def use(self):
            return guard.locked()

    with pytest.raises(TypeError, match=r"Locked.use -> its variable guard"):
        await actorrt.spawn(Locked)


class Unloadable:
    def __reduce__(self):
        return int, ("not a number",)


async def test_a_value_that_cannot_be_loaded_fails_that_call_alone():
    actor = await actorrt.spawn(Plain)
    for call in (actor.echo(Unloadable()), actor.run(Unloadable)):
        with pytest.raises(ValueError, match="not a number"):
            await call
    assert await actor.add() == 1


@pytest.mark.parametrize("size", [10, 8_000, MEGA])
async def test_array_arguments_are_the_callees_to_keep_and_change(size):
    def keep(self, array):
        array += 1
        self.kept = [*getattr(self, "kept", []), array]

    actor, array = await actorrt.spawn(Plain), np.zeros(size)
    for n in range(4):
        array[:] = n
        call = actor.apply(keep, array)
        array[:] = -1
        await call
    assert (array == -1).all()
    assert await actor.apply(lambda self: [set(kept.tolist()) for kept in self.kept]) == [{1}, {2}, {3}, {4}]


async def test_arrays_of_every_layout_come_back_equal_and_writable():
    actor = await actorrt.spawn(Plain)
    base = np.arange(MEGA, dtype=np.float32).reshape(1024, -1)
    frozen = base.copy()
    frozen.flags.writeable = False
    arrays = [
        base,
        base.T,
        base[::2, ::3],
        frozen,
        np.empty((0, 3)),
        np.array([{"a": 1}]),
        np.frombuffer(b"abc", "u1"),
    ]
    results = [await actor.echo(array) for array in arrays] + await actor.echo(arrays)
    for result, array in zip(results, arrays * 2, strict=True):
        np.testing.assert_array_equal(result, array, strict=True)
        assert result.flags.writeable


def mapped_segments(pid="self"):
    with open(f"/proc/{pid}/maps") as maps:
        return {line.split()[4] for line in maps if "memfd:actorrt" in line}


async def test_segments_are_reused_and_then_let_go():
    actor, array = await actorrt.spawn(Plain), np.ones(MEGA)
    pid = await actor.pid()
    for _ in range(10):
        assert await actor.run(np.sum, array) == MEGA
    assert len(mapped_segments(pid)) == 1
    await until(lambda: not mapped_segments(pid))


async def test_a_segment_that_a_forked_child_reads_is_not_reused(tmp_path):
    def fork_reader(array):
        if os.fork() == 0:
            wait_for_file(tmp_path / "go")
            (tmp_path / "draft").write_text(str(array.sum()))
            (tmp_path / "draft").rename(tmp_path / "sum")
            os._exit(0)

    actor = await actorrt.spawn(Plain)
    await actor.add()
    await actor.run(fork_reader, np.ones(MEGA))
    await actor.run(len, np.zeros(MEGA))
    (tmp_path / "go").touch()
    await until((tmp_path / "sum").exists)
    assert float((tmp_path / "sum").read_text()) == MEGA


@pytest.mark.parametrize("size", [3, MEGA])
async def test_put_shares_a_snapshot_that_each_reader_may_change_for_itself(size):
    actor, array = await actorrt.spawn(Mixed), np.arange(size)
    ref = await actorrt.put({"array": array, "empty": np.empty(0), "pair": (1, 2)})
    array[:] = 0
    value = await actorrt.get(ref)
    assert value["pair"] == (1, 2)
    np.testing.assert_array_equal(value["array"], np.arange(size))
    value["array"][0] = 7
    assert (await actorrt.get(ref))["array"][0] == 0
    assert await actor.run(lambda: actorrt.block(actorrt.get(ref))["array"][0]) == 0
    assert await actor.echo(ref) == ref
    assert await actor.run(lambda: actorrt.block(actorrt.get(ref))["array"][-1]) == size - 1

    await actorrt.free(ref)
    await actorrt.free(ref)
    with pytest.raises(actorrt.ObjectLost, match="freed"):
        await actorrt.get(ref)
    assert (value["array"][0], value["array"][-1]) == (7, size - 1)


async def test_readers_on_a_node_map_one_copy():
    def read(self, ref):
        self.value = actorrt.block(actorrt.get(ref))
        return mapped_segments()

    ref = await actorrt.put(np.ones(MEGA))
    first, second = [await (await actorrt.spawn(Plain)).apply(read, ref) for _ in range(2)]
    assert len(first) == 1
    assert first == second


async def test_a_value_dies_with_its_creator():
    creator = await actorrt.spawn(Mixed)
    ref = await creator.run_async(actorrt.put, "kept")
    assert await actorrt.get(ref) == "kept"
    with pytest.raises(actorrt.ActorDied):
        await creator.run(lambda: os.kill(os.getpid(), signal.SIGKILL))
    with pytest.raises(actorrt.ObjectLost):
        await actorrt.get(ref)


async def test_get_of_something_else_says_what_it_takes():
    with pytest.raises(TypeError, match="put"):
        await actorrt.get(3)


async def test_a_forked_childs_writes_to_an_argument_stay_its_own():
    def change_in_child(array):
        array += 1
        if (pid := os.fork()) == 0:
            array += 10
            os._exit(0)
        os.waitpid(pid, 0)
        return set(array.tolist())

    actor = await actorrt.spawn(Plain)
    for _ in range(3):
        assert await actor.run(change_in_child, np.zeros(MEGA)) == {1}


async def test_returning_a_call_says_to_wait_for_it():
    first, second = await actorrt.spawn(Plain), await actorrt.spawn(Plain)
    with pytest.raises(TypeError, match=r"result, which is <call of Plain.add.*Await it"):
        await first.run(lambda: second.add())


async def test_a_value_that_is_shared_from_plain_code_arrives_in_place_of_its_reference():
    async def total(values):
        return values["array"].sum()

    actor, array = await actorrt.spawn(Mixed), np.ones(MEGA)
    shared = ByValue(put_now(array))
    array[:] = 0
    assert await actor.run(np.sum, shared) == await actor.run_async(total, {"array": shared}) == MEGA
