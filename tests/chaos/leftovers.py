"""What a cluster must not keep once its runs are over, or leave once it is stopped."""

import contextlib
import os
import re
from collections import Counter
from pathlib import Path

import psutil

from tests.chaos.processes import SERVICES

_IO_THREAD = Counter(pipe=2)  # That thread starts at the first write that has to wait.


def holdings(process):
    """How many descriptors of each sort it has open, and how many mappings of shared memory."""
    held = Counter()
    with contextlib.suppress(OSError):
        for fd in Path(f"/proc/{process.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                target = os.readlink(fd)
                held[re.match(r"/memfd|\w+|", target)[0].lstrip("/") or "file"] += 1
        held["shared mapping"] = Path(f"/proc/{process.pid}/maps").read_text().count("/memfd:")
    return held


def usual_holdings(members):
    """Of a cluster that has not been used yet: the most that any process of each role has."""
    usual = {role: Counter() for role in SERVICES}
    for member in members:
        if member.role in SERVICES:
            usual[member.role] |= holdings(member.process)
    for role in ("head", "daemon"):
        usual[role] += _IO_THREAD
    usual["head"]["socket"] -= sum(member.role == "daemon" for member in members)
    return usual


def in_caller(usual):
    """What this process holds beyond what it did after `init`, a line to a node, and tasks' epoll set."""
    return holdings(psutil.Process()) - usual - _IO_THREAD - Counter(socket=1, anon_inode=1)


def in_idle_cluster(members, usual):
    daemons = sum(member.role == "daemon" for member in members)
    for member in members:
        if member.role in SERVICES:
            allowed = usual[member.role] + Counter(socket=daemons * (member.role == "head"))
            if extra := holdings(member.process) - allowed:
                yield f"{member} holds more than a new one: {dict(extra)}"
        elif member.side:
            yield f"{member} has outlived its caller"


def in_status(status):
    for name in ("actors", "placement_groups", "waiting"):
        if status[name]:
            yield f"the head still has these {name}: {status[name]}"
    if status["available"] != status["resources"]:
        yield f"only {status['available']} of {status['resources']} is free"


def after_stop(members, shared_memory, temporary):
    for member in members:
        yield f"{member} has outlived the cluster"
    for path in [*shared_memory.iterdir(), *temporary.glob("actorrt*")]:
        yield f"{path} has outlived the cluster"
