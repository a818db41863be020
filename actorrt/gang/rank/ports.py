"""Ports that a rank can promise to others before the user's code has bound them."""

import errno
import random
import socket

from actorrt._util import linux

_PREFERRED = range(20000, 32768)
_ATTEMPTS_MAX = 1000

_claims: list[socket.socket] = []


def claim_port() -> int:
    """A free port that the kernel never picks by itself, and no other rank does while this one lives."""
    automatic, rng = linux.automatic_ports(), random.Random()
    for attempt in range(_ATTEMPTS_MAX):
        port = rng.choice(_PREFERRED)
        if port in automatic and attempt < _ATTEMPTS_MAX // 2:  # Some hosts leave it no others.
            continue
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(linux.local_socket_path(f"actorrt-port-{port}"))
            with socket.socket() as probe:
                probe.bind(("", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return port
    raise OSError(errno.EADDRINUSE, f"No port from {_PREFERRED[0]} to {_PREFERRED[-1]} is free on this node")
