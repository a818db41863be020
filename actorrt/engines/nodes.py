"""A node that ends with the process which started it, as engines and test clusters have them."""

from actorrt.cluster import admin
from actorrt.cluster.keeper_process import KeeperProcess
from actorrt.resources.offer import Offer
from actorrt.wire import sockets
from actorrt.wire.specs import HEAD_PATIENCE_S, Origin


def start_node(
    offer: Offer,
    host: str,
    head_address: str,
    token: bytes,
    *,
    is_head: bool = False,
    origin: Origin | None = None,
    head_patience_s: float = HEAD_PATIENCE_S,
) -> tuple[str, KeeperProcess]:
    """Its id and its keeper. It has yet to join."""
    sock = sockets.listen(sockets.join_address(host, 0))
    daemon = admin.daemon_config(offer, sock, host, head_address, is_head, origin)
    daemon["head_patience_s"] = head_patience_s
    keeper = KeeperProcess([sock])
    keeper.configure(token, None, daemon, keeper.fds, tied=True)
    return daemon["node_id"], keeper
