"""The first process of a sandbox: `python -m benchmarks.harness.pid_one TIME_LIMIT_S RUNS COMMAND...`.

When it exits, the kernel kills every other process in its PID namespace.
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from benchmarks.harness import contract
from benchmarks.harness.network import bring_up_loopback


def main(time_limit_s: int, runs: int, command: list[str]) -> int:
    bring_up_loopback()
    # Shared memory of its own disappears with the sandbox, even after a crash.
    subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/dev/shm"], check=True)
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: contract.CORES])
    signal.signal(signal.SIGALRM, lambda *_: os._exit(contract.TIMED_OUT_EXIT_CODE))
    signal.alarm(time_limit_s)

    for _ in range(runs):
        started_at = time.monotonic()
        environment = {**os.environ, contract.STARTED_AT_VARIABLE: repr(started_at)}
        if exit_code := _reap_until(os.posix_spawn(command[0], command, environment)):
            return exit_code if exit_code > 0 else 128 - exit_code
        Path(contract.RUN_TIME_FILE).write_text(repr(time.monotonic() - started_at))
    return 0


def _reap_until(program_pid: int) -> int:
    """Orphans become children of this process, and a system may wait to see them gone."""
    while True:
        pid, status = os.wait()
        if pid == program_pid:
            return os.waitstatus_to_exitcode(status)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]))
