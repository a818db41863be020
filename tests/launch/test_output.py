"""A launched rank's output: in the run's log, on the console, and in the report of its failure."""

import contextlib
import os
import signal
import subprocess
import termios

import pytest

from actorrt import train
from actorrt.gang.rank.ports import claim_port
from actorrt.wire.auth import tokens
from tests.launch.agents import LAUNCH, Agents, launch, write_script
from tests.support import cli, wait_until

RUN = ["--run-name", "r", "--storage", "runs"]


def log_of(folder, rank=0):
    path = folder / f"runs/r/groups/0/rank-{rank}.log"
    return path.read_bytes() if path.exists() else b""


@contextlib.contextmanager
def started(folder, *words, **streams):
    with subprocess.Popen([*LAUNCH, *RUN, *words], cwd=folder, **streams) as agent:
        try:
            yield agent
        finally:
            agent.kill()


def test_the_log_has_what_the_flags_send_elsewhere_and_a_programs_last_lines_are_quoted(tmp_path):
    program = """
        sleep 600 &
        echo "out $RANK"; echo "err $RANK" >&2; touch "said-$RANK"
        [ "$RANK" = 3 ] || wait
        until [ -e said-0 -a -e said-1 -a -e said-2 ]; do sleep 0.01; done
        exit 7
    """
    flags = "--nproc-per-node 4 --log-dir logs --tee 1:3 --redirects 2:1 --local-ranks-filter 0,1,2"
    ran = launch(tmp_path, *RUN, *flags.split(), "--no-python", "sh", "-c", program)
    printed, _, summary = ran.stderr.partition("actorrt launch: The launch failed.")
    assert sorted(ran.stdout.splitlines()) == ["[default1]:out 1", "out 0"]
    assert sorted(printed.splitlines()) == ["[default1]:err 1", "err 0", "err 2"]
    assert "exited with code 7.\nIts last lines on stderr:\n    err 3\n" in summary
    assert [path.read_text() for path in tmp_path.glob("logs/*/attempt_0/2/*.log")] == ["out 2\n"]
    for rank in range(4):
        assert sorted(log_of(tmp_path, rank).decode().splitlines()) == [f"err {rank}", f"out {rank}"]
    assert "out 3\n" in cli("logs", tmp_path / "runs/r", "--rank", 3).stdout


def test_each_failure_is_recorded_with_its_last_words(tmp_path):
    source = """
        import ctypes, os, sys

        def crashes():
            ctypes.string_at(0)

        attempt = int(os.environ["TORCHELASTIC_RESTART_COUNT"])
        print("warning", attempt, file=sys.stderr)
        [lambda: sys.exit("why"), lambda: sys.exit(3), crashes][attempt]()
    """
    with started(
        tmp_path, "--max-restarts=2", write_script(tmp_path, source), stderr=subprocess.PIPE
    ) as agent:
        summary = agent.communicate(timeout=60)[1].partition(b"First cause")[2]
    said, exited, crashed = (it.failure.message for it in train.load(tmp_path / "runs/r")._ledger.attempts)
    assert said.endswith("exited with code 1: why")
    assert exited.endswith("exited with code 3.\nIts last lines on stderr:\n    warning 1")
    assert "SIGSEGV" in crashed and "warning 2" in crashed and "line 5 in crashes" in crashed
    assert log_of(tmp_path).startswith(b"warning 0\nwhy\nwarning 1\nwarning 2\nFatal Python error")
    assert b"line 5 in crashes" in summary


def test_a_terminal_stays_one_with_its_size_and_gets_each_byte_at_once_and_in_order(tmp_path):
    source = r"""
        import os, sys, time
        for number in range(50):
            os.write(1 + number % 2, b"%d " % number)
        os.write(2, b"\xff\n%d %d\r" % tuple(os.get_terminal_size(2)))
        while os.get_terminal_size(1) != (101, 31):
            time.sleep(0.01)
        os.write(1, b"x" * 20_000)
    """
    first = b"".join(b"%d " % number for number in range(50)) + b"\xff\n97 23\r"
    master, slave = os.openpty()
    termios.tcsetwinsize(master, (23, 97))
    with (
        open(master, "rb") as screen,
        open(slave, "wb") as terminal,
        started(tmp_path, write_script(tmp_path, source), stdout=terminal, stderr=terminal) as agent,
    ):
        terminal.close()
        assert screen.read(len(first) + 1) == first.replace(b"\n", b"\r\n")
        termios.tcsetwinsize(master, (31, 101))
        assert screen.read(20_000) == b"x" * 20_000
        assert agent.wait(30) == 0
    assert log_of(tmp_path) == first + b"x" * 20_000


@pytest.mark.parametrize("reader", ["reads late", "leaves", "never reads"])
def test_a_run_goes_on_through_a_restart_while_its_console_is_full(tmp_path, reader):
    source = """
        import os, sys
        print("x" * 3_000_000)
        sys.exit(os.environ["TORCHELASTIC_RESTART_COUNT"] == "0")
    """
    words = "--max-restarts=1", write_script(tmp_path, source)
    with started(tmp_path, *words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as agent:
        wait_until(lambda: len(log_of(tmp_path)) == 6_000_002, timeout=60)
        if reader == "reads late":
            assert agent.stdout.read().count(b"x" * 1000) == 6000 and agent.wait(30) == 0
        elif reader == "leaves":
            agent.stdout.close()
            assert agent.wait(30) == 0
        else:
            wait_until(lambda: agent.terminate() or agent.poll() == -signal.SIGTERM)


def test_a_programs_log_reaches_remote_storage_from_an_agent_with_a_home_of_its_own(tmp_path):
    flags = "--nnodes", 2, "--master-port", claim_port(), "--run-name=r", f"--storage=local://{tmp_path}/runs"
    own = {"ACTORRT_HOME": str(tmp_path / "own"), "ACTORRT_TOKEN": tokens.load_token(create=True).decode()}
    with Agents(tmp_path, *flags, "--no-python") as agents:
        pair = [
            agents.start("--node-rank", rank, "printenv", "RANK", env=env)
            for rank, env in enumerate([{}, own])
        ]
        agents.finish(*pair)
    assert [log_of(tmp_path, rank) for rank in range(2)] == [b"0\n", b"1\n"]


def test_a_script_on_remote_storage_ends_with_its_last_checkpoint_and_nothing_added_to_its_log(tmp_path):
    source = """
        import atexit, pathlib
        import actorrt

        atexit.register(print, "last")
        folder = actorrt.new_checkpoint()
        for number in range(20):
            pathlib.Path(folder, str(number)).touch()
        actorrt.report({"n": 1}, checkpoint=folder)
    """
    storage = f"local://{tmp_path}/runs"
    ran = launch(tmp_path, "--run-name=r", "--storage", storage, write_script(tmp_path, source))
    assert (ran.returncode, ran.stderr, log_of(tmp_path)) == (0, "", b"last\n")
    assert train.load(f"{storage}/r").checkpoint.metrics["n"] == 1
