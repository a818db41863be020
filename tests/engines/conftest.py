"""Tests marked `engines` run real frameworks and schedulers, in a network namespace with only loopback.

The default run collects these modules without the frameworks, so they import them only inside functions.
"""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.engines.browser import browser, expect, page  # noqa: F401

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.hookimpl(tryfirst=True)  # Before any fixture starts a server.
def pytest_runtest_setup(item):
    if item.get_closest_marker("engines"):
        require_only_loopback()


@functools.cache
def require_only_loopback():
    with open("/proc/net/route") as routes:
        isolated = len(routes.readlines()) <= 1
    assert isolated, "These tests need a network of their own: run `make test-engines`."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    os.environ["HF_HUB_OFFLINE"] = "1"


@pytest.fixture
def run_example(tmp_path):
    """Runs an example in an empty folder, and returns the accuracy that it prints and all its output."""

    def run(name):
        command = [sys.executable, EXAMPLES / name]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=280)
        assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
        return float(re.search(r"Validation accuracy: (\S+)", done.stdout)[1]), done.stdout

    return run
