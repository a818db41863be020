"""Waiting on conditions, and running scripts as a user would."""

import asyncio
import contextlib
import inspect
import json
import os
import subprocess
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
from click.testing import CliRunner

import actorrt
from actorrt.actors.client import session
from actorrt.wire.messages import Inspect, Kill

_CLUSTER_PROCESSES = {f"actorrt-{role}" for role in ("keeper", "head", "node", "templ", "spare")}


def _pause_s(started_s):
    """A long wait polls less often, so that it leaves the cores to what it waits for."""
    return min(0.05, max(0.005, (time.monotonic() - started_s) / 20))


async def until(predicate, timeout=30):
    """Return the first true value of a plain or async predicate."""
    started_s = time.monotonic()
    while True:
        value = predicate()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < started_s + timeout, f"still false after {timeout} s: {predicate}"
        await asyncio.sleep(_pause_s(started_s))


def wait_until(predicate, timeout=30):
    started_s = time.monotonic()
    while not (value := predicate()):
        assert time.monotonic() < started_s + timeout, f"still false after {timeout} s: {predicate}"
        time.sleep(_pause_s(started_s))
    return value


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _own_processes():
    """Every process beneath this one. Most tests have none, which is much quicker to ask than to list."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return set()
    return set(psutil.Process().children(recursive=True))


# The names of processes that an open fixture shares between tests. That fixture checks that they end.
SHARED_PROCESSES = set()


@contextlib.contextmanager
def leaving_no_process(*, keep_cluster=False):
    """Shuts the session down at the end, and fails if a process that began within is still there.

    With `keep_cluster` the session stays open, and only the cluster's own processes may remain.
    """
    before = _own_processes()
    yield
    if not keep_cluster:
        actorrt.block(actorrt.shutdown())

    def is_left(process):
        with contextlib.suppress(ChildProcessError):
            os.waitpid(process.pid, os.WNOHANG)  # Nobody else reaps the orphans that have ended.
        try:
            spared = {*SHARED_PROCESSES, *(_CLUSTER_PROCESSES if keep_cluster else ())}
            return not is_gone(process.pid) and process.name() not in spared
        except psutil.NoSuchProcess:
            return False

    def leftovers():
        return list(filter(is_left, _own_processes() - before))

    try:
        wait_until(lambda: not leftovers(), timeout=10)
    except AssertionError:
        left = leftovers()
        for process in left:
            process.kill()
        raise AssertionError(f"The test left processes behind: {left}") from None


def _has_name(process, name):
    """One of our own forks has its parent's name for its first moments, and is not counted."""
    if process.name() != name:
        return False
    return not name.startswith("actorrt-") or psutil.Process(process.ppid()).name() != name


def descendants(pid=None, name=None):
    """The live processes beneath one, optionally only those of one name such as "actorrt-head"."""
    found = []
    for process in psutil.Process(pid).children(recursive=True):
        try:
            if not is_gone(process.pid) and (name is None or _has_name(process, name)):
                found.append(process.pid)
        except psutil.NoSuchProcess:
            continue
    return found


def cli(*args, check=True, env=None, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "actorrt", *map(str, args)]
    result = subprocess.run(
        command, capture_output=True, text=True, env={**os.environ, **(env or {})}, **options
    )
    assert not check or result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    assert "Traceback" not in result.stderr
    return result


class _Script(subprocess.Popen):
    def __exit__(self, error_type, *rest):
        if error_type:  # It may be waiting for a step that the failed test will never take.
            self.kill()
        super().__exit__(error_type, *rest)


def start_script(folder, source, *args, env=None, name="script.py", **popen):
    path = folder / name
    text = textwrap.dedent(source)
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    options = {"cwd": folder, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, **popen}
    return _Script([sys.executable, path, *args], env={**os.environ, **(env or {})}, **options)


def run_script(folder, source, *args, check=True, timeout=90, **options):
    with start_script(folder, source, *args, **options) as process:
        stdout, stderr = process.communicate(timeout=timeout)
    assert not check or process.returncode == 0, f"exit code {process.returncode}\n{stdout}\n{stderr}"
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


async def overview():
    """What `actorrt status --json` shows, of the cluster that this process has joined."""
    return await session.current().head.request(Inspect(nodes_only=False))


async def empty_the_cluster():
    """Kill every actor, and wait until nothing is held or asked for."""

    async def is_empty():
        state = await overview()
        for actor in state["actors"]:
            await session.current().head.request(Kill(actor["id"], 0))
        return not (state["actors"] or state["placement_groups"] or state["waiting"])

    await until(is_empty)


def command(*args, **options):
    """As `cli`, but quicker, since it runs on a thread of this process."""
    from actorrt.cli.main import main

    with ThreadPoolExecutor(1) as pool:
        invoke = partial(CliRunner().invoke, main, list(map(str, args)), catch_exceptions=False, **options)
        return pool.submit(invoke).result()


def listed_runs(*args):
    """By name, what `actorrt runs --json` says of each run."""
    return {run["name"]: run for run in json.loads(command("runs", "--json", *args).stdout)}
