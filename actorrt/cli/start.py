"""`actorrt start`."""

import asyncio
import contextlib
import errno
import ipaddress
import json
import os
import signal
import socket
import sys
from typing import IO, TYPE_CHECKING, Any

import click

from actorrt._util.aio import first_of
from actorrt._util.home_folder import home_dir
from actorrt.cli.flags import Seconds, parse_resources
from actorrt.cli.status import describe_resources
from actorrt.cluster import admin, registry
from actorrt.cluster.discovery import resolve_address
from actorrt.cluster.keeper_config import HeadSetup, start_keeper
from actorrt.errors import ActorrtError
from actorrt.node.setup import NodeSetup
from actorrt.resources.labels import parse_labels, read_labels_file
from actorrt.resources.offer import make_offer
from actorrt.wire import sockets
from actorrt.wire.auth import tls, tokens
from actorrt.wire.schemas import NODE_TIMEOUT_S, NODE_TIMEOUT_S_MIN, new_id

if TYPE_CHECKING:
    from actorrt.engines.autoscaling.node_types import ScalingSettings

DEFAULT_PORT = 7411
LOOPBACK = "127.0.0.1"


@click.command()
@click.option("--head", is_flag=True, help="Start a new cluster, with this as its first node.")
@click.option("--address", metavar="HOST:PORT", help="Join the cluster whose head is there.")
@click.option(
    "--num-cpus", type=float, help="CPUs to offer. Default: what affinity, cgroups and Slurm allow."
)
@click.option("--num-gpus", type=float, help="GPUs to offer. Default: all that are visible.")
@click.option("--resources", metavar="JSON", help="More resources, such as '{\"licence\": 2}'.")
@click.option("--labels", multiple=True, metavar="K=V,...", help="Labels, as pairs or as a JSON object.")
@click.option("--labels-file", metavar="FILE", help="A YAML map of labels. --labels overrides it.")
@click.option(
    "--host",
    help="The address to listen on, which other hosts must reach. "
    "Default: loopback for a head, else the address through which this host reaches the head.",
)
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    help=f"The port to listen on. Default: {DEFAULT_PORT} for a head if it is free, else any free port.",
)
@click.option(
    "--node-timeout",
    type=Seconds(NODE_TIMEOUT_S_MIN, 86400),
    metavar="SECONDS",
    help=f"With --head: declare a node dead after this much silence. Default: {NODE_TIMEOUT_S:g}.",
)
@click.option(
    "--block",
    is_flag=True,
    help="Stay in the foreground. SIGINT then stops the node, and SIGTERM drains it. A head's state is kept.",
)
@click.option(
    "--autoscale", metavar="FILE", help="With --head: add and remove nodes as this cluster file says."
)
@click.option(
    "--wait",
    type=Seconds(0),
    default=0,
    metavar="SECONDS",
    help="With --address: how long to wait for the head to start.",
)
@click.option("--origin", hidden=True)  # For engines.
def start(
    head: bool,
    address: str | None,
    num_cpus: float | None,
    num_gpus: float | None,
    resources: str | None,
    labels: tuple[str, ...],
    labels_file: str | None,
    host: str | None,
    port: int | None,
    node_timeout: float | None,
    block: bool,
    autoscale: str | None,
    wait: float,
    origin: str | None,
) -> None:
    """Start a node in the background, and return once it has joined its cluster.

    Its errors go to a log under $ACTORRT_HOME/clusters.

    \b
    Examples:
      actorrt start --head --host 10.0.0.1
      actorrt start --address 10.0.0.1:7411 --labels gpu_type=A100,region=us
    """
    own_labels = read_labels_file(labels_file) if labels_file else {}
    for text in labels:
        own_labels |= parse_labels(text)
    if head == bool(address):
        raise click.UsageError("Give either --head, to start a cluster, or --address, to join one.")
    if node_timeout is not None and not head:
        raise click.UsageError("--node-timeout is a setting of the head. Give it with --head.")
    if autoscale and not head:
        raise click.UsageError("--autoscale is a setting of the head. Give it with --head.")
    scaling = None
    if autoscale:
        from actorrt.engines.autoscaling.node_types import read_cluster_file

        scaling = read_cluster_file(autoscale)
    offer = make_offer(num_cpus, num_gpus, parse_resources(resources), own_labels)
    tls.configure_from_environment()
    address = address and resolve_address(address)
    token, named_host = tokens.load_token(create=head), None if _is_wildcard(host) else host
    if address:
        # A wrong token or version is refused here, in full view.
        routed_host = asyncio.run(admin.reach_head(address, token, wait))
        served, advertised = None, named_host or routed_host
    else:
        advertised = named_host or (_own_address() if host else LOOPBACK)
        served, address = _open_head(host or LOOPBACK, port, advertised, node_timeout or NODE_TIMEOUT_S)
    listener = _listen(host or advertised, None if head else port)
    setup = NodeSetup(offer, advertised, address, head, json.loads(origin or "null"), listener, new_id())
    sys.exit(asyncio.run(_run(token, served, setup, block, scaling)))


def _listen(host: str, port: int | None, preferred_port: int = 0) -> socket.socket:
    try:
        return sockets.listen(sockets.join_address(host, preferred_port if port is None else port))
    except OSError as error:
        if error.errno == errno.EADDRINUSE and port is None:
            return _listen(host, 0)
        if error.errno == errno.EADDRINUSE:
            raise ActorrtError(
                f"Port {port} on {host} is taken. Give another --port, or leave it out."
            ) from None
        where = host if not port else f"port {port} of {host}"
        raise ActorrtError(
            f"Cannot listen on {where}: {error.strerror}. --host must be an address of this host."
        ) from None


def _is_wildcard(host: str | None) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host or "").is_unspecified
    return False


def _own_address() -> str:
    """What to tell others, for a head that listens everywhere."""
    name = socket.gethostname()
    with contextlib.suppress(OSError):
        if not ipaddress.ip_address(found := socket.gethostbyname(name)).is_loopback:
            return found
    raise ActorrtError(
        f"This host's name, {name}, gives no address that others could use. Give one with --host."
    )


def _open_head(host: str, port: int | None, advertised: str, timeout_s: float) -> tuple[HeadSetup, str]:
    """Listen for a new or resumed head, and return its setup and its address."""
    sock = _listen(host, port, DEFAULT_PORT)
    address = sockets.join_address(advertised, sock.getsockname()[1])
    if os.path.isdir(folder := registry.head_dir(address)):
        click.echo(
            f"Resuming the cluster that was at {address}, whose nodes have {timeout_s:g} s to come back. "
            f"To start afresh, run `actorrt stop --address {address}` first.",
            err=True,
        )
    return HeadSetup(sock, folder, timeout_s), address


async def _run(
    token: bytes, head: HeadSetup | None, setup: NodeSetup, block: bool, scaling: "ScalingSettings | None"
) -> int:
    address, is_head = setup.head_address, setup.is_head
    log_path = None if block else os.path.join(registry.host_dir(), f"node-{setup.id}.log")
    with _opened(log_path) as log:
        keeper = start_keeper(token, head=head, node=setup, tied=block, log=log)
    entry = registry.add(address, is_head, keeper.pid, log_path)
    stop_asked = asyncio.Event()
    if block:
        asyncio.get_running_loop().add_signal_handler(signal.SIGINT, stop_asked.set)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, keeper.drain)
    async with admin.observing(address, token) as observer:
        node = await admin.wait_until_joined(observer, keeper, log_path or "the lines above")
    if scaling:
        from actorrt.engines.autoscaling.autoscaler import start_autoscaler

        await start_autoscaler(address, scaling)
    if not setup.origin:
        _print_welcome(node, address, is_head)
    if not block:
        keeper.let_go()
        return 0
    await first_of(stop_asked.wait(), keeper.wait())
    if scaling:
        from actorrt.engines.autoscaling.autoscaler import release_leftovers, stop_autoscaler

        is_up = keeper.exit_code is None
        await (stop_autoscaler(address) if is_up else release_leftovers(address, scaling, token))
    await keeper.stop()
    registry.remove(entry)
    return int(keeper.exit_code != 0)


def _opened(path: str | None) -> contextlib.AbstractContextManager[IO[bytes] | None]:
    if path is None:
        return contextlib.nullcontext()
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    return open(path, "ab")


def _print_welcome(node: dict[str, Any], address: str, is_head: bool) -> None:
    what = f"Started a cluster at {address}" if is_head else f"Joined the cluster at {address}"
    lines = [
        f"{what}, as node {node['id']}.",
        f"It offers {describe_resources(node, in_use=False)}.",
        "",
        f"  Add a node:  actorrt start --address {address}",
        f'  Connect:     await actorrt.init("{address}"), or on this host actorrt.init("auto")',
        "  Look:        actorrt status",
        "  Stop:        actorrt stop",
        "",
    ]
    if sockets.split_address(address)[0] in (LOOPBACK, "localhost", "::1"):
        lines.append("Only this host can reach it. For other hosts, start the head with --host ADDRESS.")
    else:
        source = (
            tokens.TOKEN_VARIABLE
            if os.environ.get(tokens.TOKEN_VARIABLE)
            else os.path.join(home_dir(), "token")
        )
        lines.append(
            f"Other hosts need the token in {source}: share ACTORRT_HOME, or set {tokens.TOKEN_VARIABLE}."
        )
    click.echo("\n".join(lines))
