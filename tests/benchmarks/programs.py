"""Stand-ins for workloads, which the sandbox's tests run."""

import importlib.util
import os
import socket
import subprocess
import time

from benchmarks.harness.contract import HUNG
from benchmarks.workloads import timing
from benchmarks.workloads.checks import require_fresh_processes


def connects_over_loopback() -> float:
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        return os.stat("/proc/self/ns/net").st_ino


def counts_its_runs() -> float:
    home = os.environ["ACTORRT_HOME"]
    os.makedirs(os.path.join(home, str(time.monotonic_ns())))
    return len(os.listdir(home))


def notes_its_steps(mark: int) -> float:
    """Each step is a whole turn, and is noted at its start and at its end."""
    timing._WARM_UP_S = timing._TIMED_S = 0
    with open(os.environ["STEPS_FILE"], "ab", buffering=0) as steps:
        for _ in timing.RateTimer():
            steps.write(b"%d" % mark)
            time.sleep(timing._TURN_S)
            steps.write(b"%d" % mark)
    return mark


def hangs_and_litters(mark: int) -> None:
    subprocess.Popen(["sleep", str(mark)], start_new_session=True)
    os.mkdir(f"/dev/shm/{mark}")
    print("littered", flush=True)
    time.sleep(60)


def reuses_a_process() -> float:
    require_fresh_processes([70, 70])
    return 1


def exits_early() -> None:
    os._exit(0)


def gives_nan() -> float:
    return float("nan")


def gives_two_figures() -> dict[str, float]:
    now = time.monotonic()
    return {"once": now, "twice": 2 * now}


def gives_up_waiting() -> dict[str, float | str]:
    return {"start": 2, "restart": HUNG}


def sleeps() -> None:
    time.sleep(0.3)


def finds_msgpack() -> float:
    return 2 if importlib.util.find_spec("msgpack") else 1
