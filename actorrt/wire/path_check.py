"""Finds a connection on which nothing is acknowledged.

The head sees nothing wrong when only two nodes lose each other, and TCP tries for minutes.
"""

from actorrt._util import linux
from actorrt.wire.connection import Connection

_STALL_S_MAX = 10.0


class PathCheck:
    def __init__(self) -> None:
        self.stalled_since_s: float | None = None

    def is_broken(self, connection: Connection, now_s: float) -> bool:
        """Call this every few seconds, and `abort` the connection if it says so."""
        if connection.is_local or connection.closed:
            return False
        silent_s = linux.unacknowledged_s(connection.fileno())
        self.stalled_since_s = since_s = (self.stalled_since_s or now_s) if silent_s else None
        return since_s is not None and min(silent_s, now_s - since_s) > _STALL_S_MAX
