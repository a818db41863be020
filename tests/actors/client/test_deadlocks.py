"""Programs that wait for themselves. Each mostly sleeps, so they all run at once."""

import contextlib
import os
import textwrap

import pytest

from tests.support import start_script

PRELUDE = """
import asyncio, logging, os, sys, threading, time
import actorrt
from actorrt import block, train, tune

class Plain:
    def pid(self):
        return os.getpid()

    def ask(self, *others, timeout=None):
        return block(others[0].ask(*others[1:]), timeout) if others else "answered"

class Async(Plain):
    async def ask(self, *others):
        return await others[0].ask(*others[1:]) if others else "answered"

class Timed(Async):
    def __init__(self):
        asyncio.get_running_loop().call_later(600, os._exit, 0)

def kill_once_named(actor):
    # What is certain fails before it is named, so a wait that lasts until then was left alone.
    pid = block(actor.pid())

    def on_record(record):
        if "waits for others to end" not in record.getMessage():
            print(record.getMessage(), file=sys.stderr)
            os.kill(pid, 9)

    logging.getLogger("actorrt").addFilter(on_record)

def attempt(awaitable, timeout=None):
    try:
        print(block(awaitable, timeout))
    except Exception as error:
        print(f"{type(error).__name__}: {error}")

one_cpu, one_call = actorrt.options(num_cpus=1), actorrt.options(max_concurrency=1)
block(actorrt.init(num_cpus=2))
"""

PROGRAMS = {
    "plain cycle": """
        a, b, c = (block(actorrt.options(name=name).spawn(Plain)) for name in "abc")
        attempt(a.ask(b, c, a), timeout=60)
        attempt(a.ask(b, c))
    """,
    "self call": """
        idle, a = block(actorrt.spawn(Plain)), block(one_call.spawn(Async))
        async def main():
            async with asyncio.TaskGroup() as group:
                group.create_task(asyncio.wait([call := a.ask(a)]))
            return call.result()
        attempt(main())
        attempt(a.ask())
    """,
    "mixed cycle": """
        a, b = block(actorrt.spawn(Plain)), block(actorrt.spawn(Async))
        attempt(b.ask(a, b, a))
    """,
    "lists and arguments": """
        class Lister(Plain):
            def listed(self, other, *more):
                return block([other.pid(), other.waited(*more)])
            def waited(self, other, *more):
                return block(actorrt.wait([other.completed(*more)]))[0][0].result()
            def completed(self, other, *more):
                return [call.result() for call in actorrt.as_completed([other.passed(*more)])]
            def passed(self, idle, other):
                return block(idle.ask(other.pid()))
        a, b, c, d, idle = block([actorrt.spawn(Lister) for _ in range(5)])
        attempt(a.listed(b, c, d, idle, a))
    """,
    "timeout in the cycle": """
        a, b = block(actorrt.spawn(Plain)), block(actorrt.spawn(Plain))
        kill_once_named(a)
        attempt(a.ask(b, a, timeout=600))
    """,
    "caller may cancel": """
        a = block(one_call.spawn(Async))
        kill_once_named(a)
        attempt(a.ask(a), timeout=600)
    """,
    "spawn": """
        held = [block(one_cpu.spawn(Plain)) for _ in range(2)]
        attempt(one_cpu.spawn(Async))
        attempt(held[0].ask())
    """,
    "sweep": """
        held = [block(one_cpu.spawn(Plain)) for _ in range(2)]
        attempt(tune.run(lambda config: {}, {}, num_samples=3, progress=False))
    """,
    "training": """
        held = block(one_cpu.spawn(Plain))
        attempt(train.run(lambda config: None, num_workers=2, progress=False))
    """,
    "nested sweeps": """
        def outer(config):
            while block(actorrt.nodes())[0].available.get("CPU") and not os.path.exists("full"):
                time.sleep(0.05)
            open("full", "w").close()
            block(tune.run(lambda config: {}, {}, progress=False))
        results = block(tune.run(outer, {}, num_samples=2, progress=False))
        print(*(f"{type(trial.error).__name__}: {trial.error}" for trial in results), sep="\\n")
    """,
    "other thread": """
        held = [block(one_cpu.spawn(Plain)) for _ in range(2)]
        kill_once_named(held[0])
        threading.Thread(target=lambda: time.sleep(600), daemon=True).start()
        print(len(block(tune.run(lambda config: {}, {}, progress=False))))
    """,
    "holder's timer": """
        held = [block(one_cpu.spawn(cls)) for cls in (Plain, Timed)]
        kill_once_named(held[0])
        attempt(block(one_cpu.spawn(Async)).ask())
    """,
    "time budget": """
        held = [block(one_cpu.spawn(Plain)) for _ in range(2)]
        kill_once_named(held[0])
        block(tune.run(lambda config: {}, {}, time_budget=600, progress=False))
        print("ended")
    """,
}


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    """Each program's stdout and stderr."""
    with contextlib.ExitStack() as stack:
        processes = {}
        for name, source in PROGRAMS.items():
            folder = tmp_path_factory.mktemp("program")
            env = {"ACTORRT_HOME": os.fspath(folder / "home")}
            processes[name] = stack.enter_context(
                start_script(folder, PRELUDE + textwrap.dedent(source), env=env)
            )
            stack.callback(processes[name].kill)
        return {name: process.communicate(timeout=90) for name, process in processes.items()}


def test_cycles_and_shortages_are_named_and_fail_only_when_certain(ran):
    for name, (stdout, stderr) in ran.items():
        print(f"--- {name}\n{stdout}{stderr}")
    out = {name: stdout.splitlines() for name, (stdout, _) in ran.items()}

    error, afterwards = out["plain cycle"]
    assert error.startswith("Deadlock: Actor Plain") and afterwards == "answered"
    assert error.count("waits for method ask of actor Plain") == 3 and all(f"'{it}'" in error for it in "abc")
    error, afterwards = out["self call"]
    assert error.startswith("Deadlock: ") and "its own method ask" in error and afterwards == "answered"
    assert out["lists and arguments"][0].count("waits for method") == 4
    assert out["mixed cycle"][0].startswith("Deadlock: ")

    for name, text in (("timeout in the cycle", "which waits for"), ("caller may cancel", "its own method")):
        assert out[name][0].startswith("ActorDied: ") and text in ran[name][1]

    held = "holds the rest itself, in actor Plain"
    assert out["spawn"][0].startswith("Unschedulable: Actor Async needs") and out["spawn"][1] == "answered"
    for name in ("spawn", "sweep", "training"):
        assert out[name][0].startswith("Unschedulable: ") and held in out[name][0]
    failed, finished = sorted(out["nested sweeps"], reverse=True)
    assert failed.startswith("Unschedulable: ") and "in trial 00000, trial 00001" in failed
    assert finished == "NoneType: None"

    assert (out["other thread"], out["holder's timer"], out["time budget"]) == (
        ["1"],
        ["answered"],
        ["ended"],
    )
    assert all(held in ran[name][1] for name in ("other thread", "holder's timer", "time budget"))
