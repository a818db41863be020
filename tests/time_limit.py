"""Makes pytest-timeout's limit hold for a test that does not end when it is told to.

The plugin raises one exception, and stops watching at a test's first failure. An event loop can swallow
that exception, and a `finally` or a fixture can then wait for ever. Its thread method has neither
fault, but a thread of the test's would turn off the deadlock detection that some tests need.
"""

import contextlib
import itertools
import os
import signal
import traceback

import psutil
import pytest
from pytest_timeout import is_debugging

_REPEAT_S = 5
_ALARMS_MAX = 6
_PHASES = {"pytest_runtest_setup", "pytest_runtest_call", "pytest_runtest_teardown"}


def pytest_timeout_set_timer(item, settings):
    alarms = itertools.count(1)

    def on_alarm(number, frame):
        # Between the phases pytest is writing a report, and an exception there would end the whole run.
        if is_debugging() or not any(up.f_code.co_name in _PHASES for up, _ in traceback.walk_stack(frame)):
            return
        alarm, processes = next(alarms), psutil.Process().children(recursive=True)
        found = f"Timeout after {settings.timeout:g} s, with these processes: {processes}"
        if alarm > _ALARMS_MAX:
            item.config.pluginmanager.get_plugin("capturemanager").suspend_global_capture()
            os.write(2, f"\n{item.nodeid}: {found}\n{''.join(traceback.format_stack(frame))}".encode())
            os._exit(1)  # xdist reports the test as failed, and starts another worker.
        if alarm > 1:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.kill()
        pytest.fail(found)

    signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, settings.timeout, _REPEAT_S)
    return True


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    try:
        return (yield)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
