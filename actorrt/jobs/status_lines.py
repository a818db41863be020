"""What a submitter and its job's host tell each other.

The status comes back as lines of output, which every engine carries. A replica's own lines begin with its
name in parentheses, so none can be taken for a status line.
"""

import json
from dataclasses import astuple, replace
from typing import Any, TypedDict

from actorrt.jobs.job import ReplicaStatus, Status

MARK = "actorrt status: "
CONFIG_VARIABLE = "_ACTORRT_JOB_ORDERS"  # Not an argument: it holds the roles' variables.


class HostConfig(TypedDict):
    roles: list[tuple[int, dict[str, Any]]]  # Each role's count, and its first replica.
    grace_s: float
    storage: str | None


def write(known: Status | None, status: Status) -> str:
    """Make a status line, which names only the replicas that have changed."""
    changes = [
        [role, number, *astuple(replica)]
        for role, replicas in status.roles.items()
        for number, replica in enumerate(replicas)
        if known is None or known.roles[role][number] != replica
    ]
    return f"{MARK}{json.dumps([status.state, status.message, status.restarts, changes])}\n"


def apply(known: Status, line: str) -> Status:
    state, message, restarts, changes = json.loads(line.removeprefix(MARK))
    roles = {role: list(replicas) for role, replicas in known.roles.items()}
    for role, number, *fields in changes:
        roles[role][number] = ReplicaStatus(*fields)
    return replace(known, state=state, message=message, restarts=restarts, roles=roles)
