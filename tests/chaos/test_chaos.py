"""A small dose of `make chaos`."""

import subprocess
import sys

import pytest

from tests.chaos.faults import DECK

pytestmark = [pytest.mark.network, pytest.mark.timeout(600)]


def chaos(tmp_path, *flags):
    command = ["env", f"TMPDIR={tmp_path}", sys.executable, "-m", "tests.chaos", *map(str, flags)]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_runs_survive_a_fault_of_each_kind(tmp_path):
    done = chaos(tmp_path, "--faults", len(DECK))
    assert done.returncode == 0, done.stdout
    assert ", ".join(f"{kind} 1" for kind in DECK) in done.stdout


def test_a_run_that_does_not_move_fails_it(tmp_path):
    done = chaos(tmp_path, "--hang", 0.01)
    assert done.returncode == 1, done.stdout
    assert "made no progress" in done.stdout
    assert "$ actorrt stacks" in done.stdout
