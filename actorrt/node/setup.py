"""What a node's daemon is started with."""

import socket
from typing import NamedTuple

from actorrt.resources.offer import Offer
from actorrt.wire.schemas import HEAD_PATIENCE_S, Origin


class NodeSetup(NamedTuple):
    offer: Offer
    host: str | None  # Where other nodes reach it. With None it takes no connections from other hosts.
    head_address: str
    is_head: bool = False
    origin: Origin | None = None
    listener: socket.socket | None = None  # By default, a free port of `host`.
    id: str = ""  # By default, a new one.
    head_patience_s: float = HEAD_PATIENCE_S
    first_session: tuple[str, bytes] | None = None  # An id and a profile whose template starts at once.
    guessed: tuple[bytes, list[str]] | None = None  # The profile and the imports of its second template.
