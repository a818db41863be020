import os
import re
from types import SimpleNamespace

import pytest

import actorrt
from actorrt import tune
from actorrt.actors.client import printer
from actorrt.cluster import registry
from actorrt.gang.rank import relay
from actorrt.node.logs import actor_logs, throttle
from actorrt.runs.logs import read_log
from actorrt.storage import log_files, workspace
from actorrt.storage.served_folder import serve
from actorrt.testing import Cluster
from tests.support import cli, descendants, overview, start_script, until, wait_until

FLOOD = """
    import asyncio, os, pathlib, re, sys, threading, time
    import actorrt

    class Loud:
        def flood(self, gate):
            size, block = 0, (b"x" * 1023 + b"\\n") * 1024
            while size < 200 << 20 or not os.path.exists(gate):
                size += sys.stdout.buffer.write(block)
            sys.stdout.flush()
            return size

    class Quiet:
        def ping(self):
            return "pong"

    async def main():
        async with actorrt.init():
            loud = [await actorrt.options(name=f"loud{n}").spawn(Loud) for n in range(2)]
            floods = [it.flood("gate") for it in loud]
            end_s = time.monotonic() + 2.5  # Over twice the node timeout.
            while time.monotonic() < end_s:
                async with asyncio.timeout(20):
                    assert await (quiet := await actorrt.spawn(Quiet)).ping() == "pong"
                    await actorrt.kill(quiet)
            pathlib.Path("gate").touch()
            size = sum(await asyncio.gather(*floods))
            await asyncio.gather(*map(actorrt.kill, loud))
            pathlib.Path("draft").write_text(str(size))
            os.rename("draft", "size")

    asyncio.run(main())
"""


def peak_mib(pid):
    with open(f"/proc/{pid}/status") as file:
        return int(re.search(r"VmHWM:\s+(\d+)", file.read())[1]) >> 10


async def test_a_flood_stalls_and_fills_nobody_though_the_caller_cannot_print(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    async with Cluster(node_timeout=1) as cluster:
        node = await cluster.add_node(num_cpus=1)
        with start_script(tmp_path, FLOOD) as caller:  # Nobody reads its output yet.
            try:
                await until(lambda: (tmp_path / "size").exists() or caller.poll() is not None)
                peaks = [peak_mib(pid) for pid in (node.pid, *descendants(name="actorrt-head"), caller.pid)]
                stdout, stderr = caller.communicate(timeout=30)
            finally:
                caller.kill()
        assert caller.returncode == 0, stderr
        assert max(peaks) < 120
        await actorrt.init()
        assert [(it["id"], it["state"]) for it in (await overview())["nodes"]] == [(node.id, "alive")]
        kept = [path.stat().st_size for path in tmp_path.glob("*/logs/*")]
    assert len(kept) == 2 * (log_files.OLD_PARTS_MAX + 1)
    assert max(kept) <= actor_logs.PART_BYTES_MAX + 1024
    assert not list(tmp_path.glob("*/logs"))
    assert 0 < len(stdout) < 2 * printer.BACKLOG_BYTES_MAX
    assert re.search(r"\(actorrt\) Dropped \d+ bytes", stderr)


def floods(config):
    for number in range(80):
        os.write(1, b"%02d" % number + b"x" * ((1 << 15) - 3) + b"\n" + (b"y" * ((1 << 15) - 1) + b"\n") * 31)
    os.write(2, b"The end\n")


async def test_a_trials_log_rotates_and_its_caller_is_told_what_was_dropped(cluster, capsys):
    [trial] = await tune.run(floods, {}, name="loud", progress=False)
    await actorrt.shutdown()
    stdout, stderr = capsys.readouterr()
    notice = (
        r"Dropped (\d+) bytes of stdout, which came too fast. Its log has the latest: actorrt logs \S+/loud"
    )
    dropped = sum(map(int, re.findall(notice, stderr)))
    undelivered = sum(map(int, re.findall(r"Dropped (\d+) bytes of output", stderr)))
    shown = len(re.sub(r"\(trial .*?\) ", "", stdout).replace("\n", ""))
    assert dropped > throttle.BURST_BYTES_MAX and "The end" in stderr
    assert abs(shown + dropped + undelivered - (80 << 20)) < 4096  # But for the ends of lines.
    assert len(list(trial.path.glob("rank-0.log*"))) == log_files.OLD_PARTS_MAX + 1
    kept = read_log(trial.path, "rank-0.log", start=0, bytes_max=1 << 30)
    assert kept.skipped and "79x" in kept.text and "The end\n" in kept.text


def through_the_controller(run):
    return relay.url_through(
        SimpleNamespace(ask=lambda _, *question: serve(str(run), *question)), f"{run}/trial"
    )


@pytest.mark.parametrize("reach", [lambda run: f"local://{run}/trial", through_the_controller])
def test_a_log_on_remote_storage_rotates_too(tmp_path, monkeypatch, reach):
    monkeypatch.setattr(log_files, "PART_BYTES_MAX", 10)
    folder = reach(tmp_path)
    for generation in range(3):
        here = workspace.workspace_of(folder, generation, 0)
        for line in range(3):
            log_files.append(f"{here}/rank-0.log", b"%d: %d\n" % (generation, line), part_bytes_max=5)
        workspace.upload_and_delete(here, folder)
    kept = read_log(tmp_path / "trial", "rank-0.log", start=0, bytes_max=100)
    assert kept.skipped and kept.text == "1: 0\n1: 1\n1: 2\n2: 0\n2: 1\n2: 2\n"
    assert len(os.listdir(tmp_path / "trial")) == log_files.OLD_PARTS_MAX + 1


def test_a_nodes_own_log_rotates():
    cli("start", "--head", "--port", 0)
    try:
        [entry] = registry.running()
        with open(f"/proc/{entry.pid}/fd/2", "ab") as stderr:
            stderr.write(b"x" * (log_files.PART_BYTES_MAX + 1))
        wait_until(lambda: not os.path.getsize(entry.log_path))
        assert os.path.getsize(f"{entry.log_path}.1") > log_files.PART_BYTES_MAX
    finally:
        cli("stop")
