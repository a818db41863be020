"""Faults that go off inside a rank, so that each hits a known phase of a step.

The saboteur leaves a trap in a file. The rank that it is for takes it on entering that phase, and sets it off
after a random share of the time that the phase took before, or else as it leaves the phase.
"""

import contextlib
import json
import os
import signal
import threading
import time

import psutil

from tests.chaos.processes import network_of
from tests.chaos.witness import note

STEP_PHASES = (
    "forward",
    "backward",
    "buckets in flight",
    "exchange",
    "last all-reduce",
    "before the optimizer",
    "optimizer",
    "report",
    "checkpoint",
    "after a checkpoint",  # It is written in the background.
)
JOINING_PHASES = ("connecting", "sending state", "receiving state")
PHASES = STEP_PHASES + JOINING_PHASES
SERVICES = ("daemon", "controller", "head")
_FIRST_GUESS_S = 0.02


def lay(folder, **trap):
    (folder / ".trap").write_text(json.dumps(trap))
    (folder / ".trap").rename(folder / "trap")


def take_back(folder):
    """Returns whether the trap was still there."""
    with contextlib.suppress(FileNotFoundError):
        (folder / "trap").unlink()
        return True
    return False


class Phases:
    def __init__(self, folder):
        self.current = None
        self._folder = folder
        self._began_s = 0.0
        self._took_s = {}
        self._traps = []
        self._lock = threading.RLock()

    def enter(self, phase):
        """Any thread may call this. The earlier phase ends here."""
        with self._lock:
            if phase == self.current:
                return
            self._set_off()
            self._took_s[self.current] = time.monotonic() - self._began_s
            self.current, self._began_s = phase, time.monotonic()
            if trap := self._take_trap():
                self._traps.append(trap)
                threading.Timer(
                    trap["share"] * self._took_s.get(phase, _FIRST_GUESS_S), self._set_off
                ).start()

    def _take_trap(self):
        with contextlib.suppress(FileNotFoundError), open(self._folder / "trap") as file:
            trap = json.load(file)
            if trap["phase"] == self.current and trap["pid"] in (None, os.getpid()):
                os.rename(self._folder / "trap", taken := self._folder / f"trap-{os.getpid()}")
                return json.loads(taken.read_text())
        return None

    def _set_off(self):
        with self._lock:
            while self._traps:
                trap, network = self._traps.pop(), network_of(os.getpid())
                victim, pids = trap["victim"], trap["victims"].get(str(network), [])
                if victim in SERVICES and not any(map(psutil.pid_exists, pids)):
                    continue  # The saboteur lays it again.
                where = {"phase": self.current, "pid": os.getpid(), "network": network}
                note("fault", "", victim=victim, killed=pids, **where)
                for pid in sorted(set(pids) - {os.getpid()}):
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
                if victim in ("rank", "node", "frozen"):
                    os.kill(os.getpid(), signal.SIGSTOP if victim == "frozen" else signal.SIGKILL)
