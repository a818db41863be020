"""Who is who among the processes of this PID namespace."""

import contextlib
import os
from typing import NamedTuple

import psutil

from actorrt.node.protocol import IDLE_PROCESS_NAME

SIDE_VARIABLE = "CHAOS_SIDE"  # A caller has it, and so do its templates and workers.
SERVICES = ("keeper", "head", "daemon")
_TASK_WORKERS = (IDLE_PROCESS_NAME, "step", "parent")  # A busy one has its function's name.
_ROLES = {
    "actorrt-keeper": "keeper",
    "actorrt-head": "head",
    "actorrt-node": "daemon",
    "actorrt-templ": "template",
    "actorrt-spare": "spare",
    "Relay": "relay",  # It is lost with its template or its node, and is no victim by itself.
    "SweepController": "controller",
    "TrainController": "controller",
}


class Member(NamedTuple):
    process: psutil.Process
    role: str
    side: str | None
    network: int  # Which host it is on.
    runs_tasks: bool = False

    def __str__(self):
        return f"{self.role} {self.process.pid}"


def network_of(pid):
    return os.stat(f"/proc/{pid}/ns/net").st_ino


def census():
    members = []
    for process in psutil.Process(1).children(recursive=True):
        with contextlib.suppress(psutil.Error, OSError):
            if process.status() != psutil.STATUS_ZOMBIE and process.pid != os.getpid():
                side = process.environ().get(SIDE_VARIABLE)
                role, runs_tasks = _role_of(process, side), process.name() in _TASK_WORKERS
                members.append(Member(process, role, side, network_of(process.pid), runs_tasks))
    return members


def _role_of(process, side):
    if role := _ROLES.get(process.name()):
        return role
    if {"tests.chaos.caller", "tests.chaos.proof.caller"}.intersection(process.cmdline()):
        return "caller"
    return "worker" if side and not process.name().startswith("python") else "other"
