"""A small dose of `make proof`."""

import subprocess
import sys

import pytest

pytestmark = [pytest.mark.network, pytest.mark.timeout(600)]


def test_a_gpt_ends_as_it_does_alone_whatever_is_killed(tmp_path):
    proof = [sys.executable, "-m", "tests.chaos.proof", "--seed", "14", "--faults", "6"]
    done = subprocess.run(["env", f"TMPDIR={tmp_path}", *proof], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "6 faults: controller 1, head 1, node 1, rank 3" in done.stdout
