import asyncio
import ctypes
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

import actorrt
from actorrt.actors.client.handle import view_of
from tests.support import descendants, is_gone, until, wait_until
from tests.workers import Mixed, Plain, wait_for_file

pytestmark = pytest.mark.usefixtures("shared_cluster")


async def free_cpus():
    return (await actorrt.nodes())[0].available["CPU"]


def start_children():
    sleep = ["sleep", "600"]
    daemonised = subprocess.check_output("sleep 600 >/dev/null 2>&1 & echo $!", shell=True)
    return [subprocess.Popen(sleep).pid, subprocess.Popen(sleep, start_new_session=True).pid, int(daemonised)]


@pytest.mark.parametrize("start", ["warm", "cold"])
async def test_children_are_gone_before_the_resources_are_handed_out_again(start):
    options = actorrt.options(num_cpus=4, env={"ACTORRT_START": start})
    actor, bystander = (
        await options.spawn(Plain),
        await actorrt.options(env={"ACTORRT_START": start}).spawn(Plain),
    )
    children, spared = await actor.run(start_children), await bystander.run(start_children)

    class Successor:
        def __init__(self):
            assert not any(os.path.exists(f"/proc/{pid}") for pid in children)

    successor = asyncio.create_task(options.spawn(Successor))
    os.kill(await actor.pid(), signal.SIGKILL)
    await successor
    assert not any(map(is_gone, spared))


async def test_kill_returns_once_the_tree_is_gone_even_if_sigterm_is_ignored(tmp_path):
    actor = await actorrt.options(num_cpus=1, max_restarts=5).spawn(Plain)
    pids = [await actor.pid(), *await actor.run(start_children)]
    await actor.run(lambda: bool(signal.signal(signal.SIGTERM, signal.SIG_IGN)))
    stuck = actor.hold(tmp_path / "never")
    await actorrt.kill(actor)
    assert all(map(is_gone, pids))
    assert await free_cpus() == 4
    for call in (stuck, actor.add()):
        with pytest.raises(actorrt.ActorDied, match="killed on request"):
            await call
    await actorrt.kill(actor)


@pytest.mark.parametrize(
    ("ending", "kind", "words"),
    [
        (lambda: os._exit(0), actorrt.ActorDied, "exited with code 0"),
        (lambda: 1 / 0, ZeroDivisionError, "by zero"),
        (lambda: exec("raise ValueError('One stop.')"), ValueError, r"One stop\.(?!\.)"),
    ],
)
async def test_a_failed_constructor_fails_the_spawn_and_the_queued_calls(tmp_path, ending, kind, words):
    class Doomed(Plain):
        def __init__(self):
            (tmp_path / "begun").touch()
            wait_for_file(tmp_path / "gate")
            ending()

    spawning = asyncio.create_task(actorrt.options(name="doomed", num_cpus=2).spawn(Doomed))
    await until((tmp_path / "begun").exists)
    handle = await actorrt.get_actor("doomed")
    queued = [handle.add(), handle.add()]
    (tmp_path / "gate").touch()
    with pytest.raises(kind, match=words):
        await spawning
    for call in queued:
        with pytest.raises(actorrt.ActorDied, match=words):
            await call
    assert await free_cpus() == 4


async def test_a_forked_child_takes_no_message_and_hides_no_death():
    def fork_child():
        reader, writer = os.pipe()
        if (pid := os.fork()) == 0:
            os.write(writer, b"x")
            time.sleep(600)
        os.read(reader, 1)
        return pid

    def sockets_of(pid):
        return {
            link for fd in os.scandir(f"/proc/{pid}/fd") if (link := os.readlink(fd)).startswith("socket:")
        }

    def ours(pid):
        with open("/proc/net/unix") as table:
            return sockets_of(pid) & {f"socket:[{line.split()[6]}]" for line in table if "@actorrt" in line}

    actor = await actorrt.spawn(Mixed)
    pid, child = await actor.pid(), await actor.run(fork_child)
    assert ours(pid)
    assert not ours(child)
    assert set(await asyncio.gather(*[actor.pid() for _ in range(200)])) == {pid}
    pending = actor.forever()
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(actorrt.ActorDied):
        await pending
    assert is_gone(child)


@pytest.mark.parametrize(
    ("ending", "signal_number", "exit_code", "words"),
    [
        (lambda: ctypes.string_at(0), signal.SIGSEGV, None, "SIGSEGV"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), signal.SIGKILL, None, "SIGKILL"),
        (lambda: os.kill(os.getpid(), signal.SIGTERM), signal.SIGTERM, None, "SIGTERM"),
        (lambda: os._exit(3), None, 3, "exited with code 3"),
    ],
)
async def test_a_death_names_actor_node_cause_and_last_words(ending, signal_number, exit_code, words):
    def die():
        print("last words", file=sys.stderr)
        ending()

    actor = await actorrt.spawn(Plain)
    with pytest.raises(actorrt.ActorDied) as caught:
        await actor.run(die)
    error = caught.value
    assert (error.actor, error.signal, error.exit_code, error.restarting) == (
        "Plain",
        signal_number,
        exit_code,
        False,
    )
    for part in ("Actor Plain", actorrt.context().node_id, words, "last words", "may have run"):
        assert part in str(error)


async def test_a_restart_runs_the_constructor_again_until_the_budget_is_spent():
    actor = await actorrt.options(max_restarts=2).spawn(Plain, 10)
    for restarting in (True, True, False):
        assert await actor.add() == 11
        with pytest.raises(actorrt.ActorDied) as caught:
            await actor.run(os._exit, 1)
        assert caught.value.restarting is restarting
    with pytest.raises(actorrt.ActorDied):
        await actor.add()


async def test_a_call_runs_at_most_once_by_default(tmp_path):
    actor = await actorrt.options(max_restarts=1).spawn(Plain)
    pid, call = await actor.pid(), actor.hold(tmp_path / "gate")
    await until((tmp_path / "gate.reached").exists)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(actorrt.ActorDied, match="may have run"):
        await call
    assert await actor.pid() != pid
    assert (tmp_path / "gate.count").read_text() == "x"


async def test_retried_calls_keep_their_order_and_their_arguments(tmp_path):
    def spoil(data):
        seen, data[0] = data[0], 9
        if not (tmp_path / "crashed").exists():
            (tmp_path / "crashed").touch()
            os._exit(1)
        return seen

    actor = await actorrt.options(max_restarts=1, max_retries=1).spawn(Plain)
    await actor.add(0)
    calls = [actor.run(spoil, bytearray(1 << 20)), *[actor.add() for _ in range(5)]]
    assert await asyncio.gather(*calls) == [0, 1, 2, 3, 4, 5]


async def test_retries_are_bounded():
    actor = await actorrt.options(max_restarts=-1, max_retries=2).spawn(Plain)
    with pytest.raises(actorrt.ActorDied):
        await actor.run(os._exit, 1)
    assert await actor.add() == 1
    assert view_of(actor).status["incarnation"] == 3


async def test_a_call_to_an_actor_that_is_already_dead_goes_to_its_successor():
    actor, user = await actorrt.options(max_restarts=1).spawn(Plain), await actorrt.spawn(Plain)
    pid = await user.apply(lambda self: actorrt.block(vars(self).setdefault("actor", actor).pid()))
    os.kill(pid, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{pid}"))
    assert await user.apply(lambda self: actorrt.block(self.actor.pid())) != pid
    assert await actor.add() == 1


@pytest.mark.parametrize("is_loop_busy", [False, True])
async def test_a_broken_connection_to_a_live_actor_fails_only_the_calls_on_it(is_loop_busy):
    actor = await actorrt.spawn(Mixed)
    pending = actor.forever()
    assert await actor.add() == 2
    [sender] = view_of(actor).senders.values()
    sender._connection._sock.shutdown(socket.SHUT_RDWR)
    if is_loop_busy:  # The I/O thread then does the new handshake, and leaves nothing for the loop to read.
        sender._connection.read()
        sender._connection.flush()
        wait_until(lambda: sender._connection.proven)
    with pytest.raises(actorrt.ActorDied, match="though it lives"):
        await pending
    assert await actor.add() == 3


async def test_actors_die_with_their_creator_and_with_its_restart():
    parent = await actorrt.options(max_restarts=1).spawn(Mixed)
    child = await parent.create(max_restarts=5)
    grandchild = await child.create()
    pending = [child.forever(), grandchild.forever()]
    os.kill(await parent.pid(), signal.SIGKILL)
    for call in pending:
        with pytest.raises(actorrt.ActorDied, match="its creator ended"):
            await call


async def test_the_death_of_a_template_restarts_its_workers_and_leaves_nothing():
    actor = await actorrt.options(max_restarts=1).spawn(Mixed)
    children, pending = await actor.run(start_children), actor.forever()
    os.kill(await actor.run(os.getppid), signal.SIGKILL)
    with pytest.raises(actorrt.ActorDied, match="its template was killed by SIGKILL"):
        await pending
    assert all(map(is_gone, children))
    assert await actor.add() == 1


async def test_a_killed_head_comes_back_and_calls_never_notice():
    actor = await actorrt.options(name="kept", num_cpus=3, max_restarts=1).spawn(Plain)
    ref = await actorrt.put("kept")
    for n in range(1, 4):
        [head] = await until(lambda: descendants(name="actorrt-head"))
        os.kill(head, signal.SIGKILL)
        assert await actor.add() == n
        assert await actorrt.get_actor("kept") == actor
        assert await free_cpus() == 1
    with pytest.raises(actorrt.ActorDied):
        await actor.run(os._exit, 1)
    assert await actor.add() == 1
    assert await actorrt.get(ref) == "kept"


async def test_a_constructor_that_always_crashes_is_not_restarted_for_ever(tmp_path):
    class Fragile(Plain):
        def __init__(self):
            if (tmp_path / "broken").exists():
                os._exit(3)

    options = actorrt.options(max_restarts=-1)
    actor = await options.spawn(Fragile)
    (tmp_path / "broken").touch()
    for attempt in (options.spawn(Fragile), actor.run(os._exit, 3)):
        with pytest.raises(actorrt.ActorDied, match="code 3"):
            await attempt
    with pytest.raises(actorrt.ActorDied) as caught:
        await actor.add()
    assert not caught.value.restarting
