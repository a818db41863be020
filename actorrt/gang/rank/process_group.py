"""torch.distributed for a rank: its generation's store, and its process group."""

import datetime
import os
import socket
import sys
from typing import Any

from actorrt.actors import cuda, worker_state
from actorrt.gang.rank.ports import claim_port

STORE_TIMEOUT = datetime.timedelta(minutes=30)


def serve_store(host: str, port: int) -> Any:
    """Serve a TCP store on one address only. By itself, torch would listen on all."""
    from torch import distributed

    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=socket.SOMAXCONN)
    port = listener.getsockname()[1]
    return distributed.TCPStore(
        host, port, None, True, STORE_TIMEOUT, wait_for_workers=False, master_listen_fd=listener.detach()
    )


def reach_store(host: str, port: int, timeout: datetime.timedelta = STORE_TIMEOUT) -> Any:
    from torch import distributed

    return distributed.TCPStore(host, port, None, False, timeout)


def offer_port(host: str, backend: str | None, *, may_serve: bool = True) -> tuple[list[Any], Any]:
    """Claim a port. Returns what to tell the other ranks, and the store on that port if torch is in use.

    A rank that dials the store before it listens sleeps for up to a second, so it is served first.
    """
    port, serves = claim_port(), may_serve and bool(backend or "torch.distributed" in sys.modules)
    return [host, port, serves], serve_store(host, port) if serves else None


def join(master_offer: list[Any], own_store: Any, backend: str | None, *, has_gpu_each: bool) -> None:
    """Point torch's variables at rank 0's port. With a backend, form the process group too."""
    setup, (host, port, is_served) = worker_state.setup, master_offer
    assert setup is not None
    os.environ.update(MASTER_PORT=str(port), TORCHELASTIC_USE_AGENT_STORE=str(is_served))
    if backend:
        rank, world_size = setup.spec["context"]["rank"], setup.spec["context"]["world_size"]
        store = own_store or reach_store(host, port)
        form(store, rank, world_size, has_real_gpus=setup.has_real_gpus, has_gpu_each=has_gpu_each)


def choose_interface(host: str) -> None:
    """Have gloo use the node's own address. It would take whatever the host's name resolves to."""
    import psutil  # Not in every sweep's caller and controller.

    if "GLOO_SOCKET_IFNAME" not in os.environ:
        wanted = {entry[4][0] for entry in socket.getaddrinfo(host, None)}
        for name, addresses in psutil.net_if_addrs().items():
            if any(
                entry.address in wanted or (host[:4] == entry.address[:4] == "127.") for entry in addresses
            ):
                os.environ["GLOO_SOCKET_IFNAME"] = name.partition(":")[0]
                return


def form(store: Any, rank: int, world_size: int, *, has_real_gpus: bool, has_gpu_each: bool) -> None:
    """Form the process group: with NCCL if every rank has the whole GPU that it needs, else with gloo."""
    import torch
    from torch import distributed

    if has_real_gpus:
        cuda.check_available()
    index = cuda.own_index()
    uses_cuda = index is not None and torch.cuda.is_available()
    if uses_cuda:
        torch.cuda.set_device(index)
    backend = (
        "cpu:gloo,cuda:nccl" if uses_cuda and has_gpu_each and distributed.is_nccl_available() else "gloo"
    )
    prefixed = distributed.PrefixStore("default_pg", store)
    distributed.init_process_group(backend, store=prefixed, rank=rank, world_size=world_size)
    # Otherwise a quick rank could exit while a slow one still connects to it.
    distributed.all_reduce(torch.zeros(1))
