"""Finds the cluster that an address, or "auto", stands for. A private cluster is never "auto"."""

import os

from actorrt._util.home_folder import home_dir
from actorrt.errors import ActorrtError
from actorrt.wire import sockets

ADDRESS_VARIABLE = "ACTORRT_ADDRESS"


def resolve_address(address: str) -> str:
    """Check an address. For "auto", give the one in the environment, or that of this host's one cluster."""
    if address == "auto":
        address = os.environ.get(ADDRESS_VARIABLE) or "auto"
    if address == "auto":
        return _only_address_on_host()
    if not sockets.is_local(address):
        sockets.split_address(address)
    return address


def _only_address_on_host() -> str:
    from actorrt.cluster import registry  # Most programs never need it.

    addresses: list[str] = []
    for entry in sorted(registry.running(), key=lambda entry: (not entry.is_head, entry.address)):
        if not any(sockets.same_address(entry.address, known) for known in addresses):
            addresses.append(entry.address)
    if len(addresses) == 1:
        return addresses[0]
    if addresses:
        raise ActorrtError(
            f"Several clusters run on this host: {', '.join(addresses)}. "
            "Give the address of one, or set ACTORRT_ADDRESS."
        )
    raise ActorrtError(
        f"No cluster was started on this host with ACTORRT_HOME={home_dir()}. "
        "Start one with `actorrt start --head`, or give an address."
    )
