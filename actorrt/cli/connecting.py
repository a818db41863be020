"""How a command finds its cluster."""

from contextlib import AbstractAsyncContextManager

import click

from actorrt.cluster.admin import Observer, observing
from actorrt.cluster.discovery import resolve_address
from actorrt.wire.auth import tls, tokens

address_option = click.option(
    "--address",
    default="auto",
    metavar="HOST:PORT",
    help="The cluster's head. Default: ACTORRT_ADDRESS, else the one cluster started on this host.",
)


def connect(address: str) -> AbstractAsyncContextManager[Observer]:
    address = resolve_address(address)
    tls.configure_from_environment()
    return observing(address, tokens.load_token(create=False))
