"""One test for each file in `programs`. Each has a process of its own, so that none inherits CUDA's state."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import leaving_no_process

from actorrt._util import linux

PROGRAM_S_MAX = 150
DEADLINE_S = time.monotonic() + 420  # With the start and the last clean-up, under eight minutes.
FOLDER = Path(__file__).with_name("programs")

linux.become_subreaper()


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("[!_]*.py")))
def test_program(name, tmp_path):
    timeout_s = min(PROGRAM_S_MAX, DEADLINE_S - time.monotonic())
    assert timeout_s > 0, f"No time is left. Run it alone, with ARGS='-k {name}'."
    print()
    start_s, env = time.monotonic(), {**os.environ, "ACTORRT_HOME": str(tmp_path / "home")}
    command = [sys.executable, FOLDER / f"{name}.py"]
    with leaving_no_process(), subprocess.Popen(command, cwd=tmp_path, env=env) as program:
        try:
            program.wait(timeout_s)
        except subprocess.TimeoutExpired:
            stacks = [sys.executable, "-m", "actorrt", "stacks"]
            subprocess.run(stacks, env=env, timeout=10)
            pytest.fail(f"It still ran after {timeout_s:.0f} s. Its workers' stacks are above.")
        finally:
            program.kill()
    print(f"{time.monotonic() - start_s:.0f} s ", end="")
    assert program.returncode == 0, "Its traceback is above."
