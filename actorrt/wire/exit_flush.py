"""Sends what the connections of a process still hold, before it exits."""

import logging
import select
import time

from actorrt.wire.background_io import LATER
from actorrt.wire.connection import open_connections

logger = logging.getLogger("actorrt")


def finish_writing(timeout_s: float) -> None:
    """Before the process exits, give every connection time to send what it has queued."""
    deadline_s = time.monotonic() + timeout_s
    for connection in list(open_connections):
        while (
            (wait := connection.do_io())
            and wait is not LATER
            and (left_s := deadline_s - time.monotonic()) > 0
        ):
            poller = select.poll()
            poller.register(*wait)
            poller.poll(min(left_s * 1000, 10))  # The I/O thread may take the event first.
        # Closing with replies unread resets a TCP connection, which discards what the kernel still holds.
        while connection.is_undelivered() and time.monotonic() < deadline_s:
            time.sleep(0.001)
        if connection.is_undelivered():
            logger.warning(
                "Some calls or replies of this process were never sent: their peer is busy or gone."
            )
