"""What a keeper runs: a head, a node's daemon or both."""

import os
import socket
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from actorrt.cluster.keeper_process import KeeperProcess
from actorrt.node.env import keep_warm
from actorrt.node.setup import NodeSetup
from actorrt.wire import frames, sockets
from actorrt.wire.auth import tls
from actorrt.wire.schemas import NODE_TIMEOUT_S, new_id


class HeadSetup(NamedTuple):
    listener: socket.socket
    folder: str | None = None  # For its journal. By default, a scratch folder that goes with the keeper.
    node_timeout_s: float = NODE_TIMEOUT_S
    restarts: bool = True


class KeeperConfig(NamedTuple):
    token: bytes
    tls_files: list[str] | None
    tied_to: int | None  # The pid of its parent, if it ends with that one.
    head: HeadSetup | None
    node: NodeSetup | None
    log_path: str | None  # Of its stderr, which the head and the daemon share.

    @property
    def listeners(self) -> list[socket.socket]:
        return [setup.listener for setup in (self.head, self.node) if setup and setup.listener]

    def pack(self) -> bytes:
        """A listener travels as its descriptor, which the keeper inherits."""
        head, node = (_with_listener(it, socket.socket.fileno) for it in (self.head, self.node))
        return frames.pack(self._replace(head=head, node=node))

    @classmethod
    def unpack(cls, data: bytes) -> "KeeperConfig":
        token, tls_files, tied_to, head, node, log_path = frames.unpack(data)
        setups = head and HeadSetup(*head), node and NodeSetup(*node)
        head, node = (_with_listener(it, lambda fd: socket.socket(fileno=fd)) for it in setups)
        return cls(token, tls_files, tied_to, head, node, log_path)


def _with_listener(setup: Any, convert: Callable[[Any], object]) -> Any:
    is_listening = setup and setup.listener is not None
    return setup._replace(listener=convert(setup.listener)) if is_listening else setup


def start_keeper(
    token: bytes,
    *,
    head: HeadSetup | None = None,
    node: NodeSetup | None = None,
    tied: bool = True,
    log: IO[bytes] | None = None,
    keeper: KeeperProcess | None = None,
) -> KeeperProcess:
    """Run a head, a daemon or both, under a new keeper or one that has their listeners already.

    A keeper that is `tied` ends when this process does.
    """
    keep_warm.seconds(os.environ)  # A bad value is an error here, and not in the daemon.
    if node and node.host and not node.listener:
        node = node._replace(listener=sockets.listen(sockets.join_address(node.host, 0)))
    node = node and node._replace(id=node.id or new_id())
    config = KeeperConfig(
        token, tls.files, os.getpid() if tied else None, head, node, log.name if log else None
    )
    keeper = keeper or KeeperProcess(config.listeners, log)
    keeper.node_id = node.id if node else ""
    keeper.configure(config.pack())
    return keeper
