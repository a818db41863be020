"""`make test-gpu`, on a machine where it can use no GPU."""

import os
import subprocess
import sys
from pathlib import Path


def make_test_gpu(arguments=""):
    command = ["make", "test-gpu", f"PYTHON={sys.executable}", f"ARGS={arguments}"]
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(command, cwd=Path(__file__).parents[2], env=env, capture_output=True, text=True)


def test_with_no_gpu_it_fails_and_says_so():
    ran = make_test_gpu()
    assert ran.returncode and "needs a GPU" in ran.stderr and "passed" not in ran.stdout


def test_it_runs_a_program_on_the_cpu():
    ran = make_test_gpu("--device cpu -k detection")
    assert ran.returncode == 0 and "1 passed" in ran.stdout, ran.stdout + ran.stderr
