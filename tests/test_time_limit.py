"""No test can hang the suite."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

HANGING = """
    import contextlib, subprocess, time, pytest
    from tests import time_limit

    time_limit._REPEAT_S = 0.1

    @pytest.fixture
    def endless_teardown():
        yield
        time.sleep(600)

    def test_waits_for_a_child():
        with subprocess.Popen(["sleep", "600"]) as child:
            child.wait()

    def test_fails_first(endless_teardown):
        assert False

    def test_swallows_every_exception():
        while True:
            with contextlib.suppress(BaseException):
                time.sleep(600)
"""


def test_tests_that_do_not_end_are_ended_and_named(tmp_path):
    (tmp_path / "test_hanging.py").write_text(textwrap.dedent(HANGING))
    env = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[1]), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    words = ["-m", "pytest", "-v", "-p", "pytest_timeout", "-p", "tests.time_limit", "--timeout", "0.5"]
    result = subprocess.run([sys.executable, *words], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert result.returncode == 1
    assert "test_waits_for_a_child FAILED" in result.stdout and "test_fails_first ERROR" in result.stdout
    assert "test_swallows_every_exception: Timeout" in result.stderr
