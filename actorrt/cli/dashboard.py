"""`actorrt dashboard`."""

import asyncio
import gc
import os
import signal
import socket
from typing import Any
from urllib.parse import urlsplit

import click

from actorrt.catalog.finding import existing_storage
from actorrt.cli.connecting import address_option
from actorrt.cli.flags import storage_option
from actorrt.cluster.discovery import resolve_address
from actorrt.runs.formatting.text import printable
from actorrt.wire.auth import tls, tokens

_NICENESS = 10  # Watching a run must not slow it.
_OBJECTS_PER_COLLECTION = 200_000  # At the default, collecting is a third of the time to read a large run.


@click.command()
@storage_option
@address_option
@click.option(
    "--port",
    type=click.IntRange(0, 65535),
    metavar="PORT",
    help="The port to listen on, or 0 for any. Default: the first free one from 8270.",
)
@click.option(
    "--host", default="127.0.0.1", metavar="HOST", help="The address to listen on. Default: loopback only."
)
@click.option(
    "--path-prefix",
    default="",
    metavar="PATH",
    help="Serve under this path, for a proxy that keeps its prefix in requests.",
)
@click.option(
    "--allow-host",
    "allowed_hosts",
    multiple=True,
    metavar="NAME",
    help="Also accept requests for this host name, such as a proxy's. You can repeat this flag.",
)
def dashboard(storage: str | None, address: str, **options: Any) -> None:
    """Serve a web page that shows your runs and your cluster.

    The runs come from --storage, so no cluster is needed. If no cluster is named or was started on this
    host, the page shows the private cluster of the latest script.

    \b
    Example:
      actorrt dashboard --storage /data/runs
    """
    if address != "auto":
        resolve_address(address)
    tls.configure_from_environment()
    os.nice(_NICENESS)
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    asyncio.run(_serve(existing_storage(storage), address, options))


async def _serve(storage: str, address: str, options: dict[str, Any]) -> None:
    from actorrt.dashboard.guard import is_loopback
    from actorrt.dashboard.server import serving

    stopped = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with serving(storage, address, tokens.load_token(create=True), **options) as link:
        click.echo(link)
        port = urlsplit(link).port
        advice = "This is plain HTTP: on a network that you do not trust, use an SSH tunnel instead."
        if is_loopback(options["host"]):
            advice = f"From another machine: ssh -L {port}:{options['host']}:{port} {socket.gethostname()}"
        click.echo(
            f"Open that link to see the runs in {printable(storage)}. Ctrl-C stops.\n{advice}", err=True
        )
        await stopped.wait()
