"""What the programs share. On "cpu" the GPU is made up, and the memory of processes stands in for its own."""

import contextlib
import os
import subprocess
import sys

import psutil

from actorrt.actors.client import session
from actorrt.resources import nvml
from actorrt.resources.offer import make_offer

DEVICE = os.environ["TEST_DEVICE"]
ON_GPU = DEVICE == "cuda"
NODE = {"num_cpus": 4, "num_gpus": 1}


def is_warm():
    """Whether this worker was forked: its parent is then a template. A cold one prints why it is."""
    if psutil.Process().parent().name() == "actorrt-templ":
        return True
    status = [sys.executable, "-m", "actorrt", "status", "--address", session.current().address]
    lines = subprocess.run(status, capture_output=True, text=True).stdout.splitlines()
    print(*(line for line in lines if "cold" in line.lower()), sep="\n")
    return False


def nvml_indexes():
    return make_offer(1, 1, None, None)["nvml_indexes"]


def memory_in_use():
    if ON_GPU:
        [use] = nvml.measure(nvml_indexes()).values()
        return use.memory
    total = 0
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            if not process.name().startswith("actorrt-"):
                total += process.memory_info().rss
    return total


def expect(found, expected):
    assert found == expected, f"found {found!r}, expected {expected!r}"
