"""How a command finds workers. It asks their daemons, so neither they nor a controller need to answer."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Sequence
from typing import Any, NamedTuple

import click

from actorrt._util.home_folder import home_dir
from actorrt.cluster import registry
from actorrt.cluster.admin import Observer
from actorrt.cluster.discovery import ADDRESS_VARIABLE, resolve_address
from actorrt.errors import ActorrtError
from actorrt.runs.formatting.text import printable
from actorrt.wire import messages as m
from actorrt.wire.auth import tls, tokens
from actorrt.wire.client import Client
from actorrt.wire.codec import Message
from actorrt.wire.schemas import WorkerInfo, node_service

_ANSWER_S_MAX = 10.0
_ID_CHARS_MIN = 4
_NAMES_SHOWN_MAX = 10

any_cluster_option = click.option(
    "--address",
    default="auto",
    metavar="HOST:PORT",
    help="The cluster's head. Default: ACTORRT_ADDRESS, else each cluster on this host, private ones too.",
)


class Found(NamedTuple):
    info: WorkerInfo
    node_id: str
    node_address: str
    hostname: str

    @property
    def title(self) -> str:
        name = f" {self.info['name']!r}" if self.info["name"] and not self.info["run"] else ""
        return f"{self.info['label']}{name} {self.info['id']}"


class Survey:
    def __init__(self, addresses: list[str], token: bytes) -> None:
        self._token = token
        self._heads = [Observer(address, token) for address in addresses]
        self._daemons: dict[str, Client] = {}
        self._warnings: set[str] = set()
        self.actor_ids: set[str] = set()  # As of the last look: those that live, or wait to start again.
        for head in self._heads:
            head.connect()

    async def workers(self) -> list[Found]:
        """Oldest first. A head or a node that does not answer is a warning, unless no head does."""
        answers = await asyncio.gather(*map(self._inspect, self._heads))
        overviews = [answer for answer in answers if isinstance(answer, dict)]
        problems = [answer for answer in answers if isinstance(answer, str)]
        if not overviews:
            raise ActorrtError("\n".join(problems))
        for problem in problems:
            self._warn(problem)
        self.actor_ids = {actor["id"] for overview in overviews for actor in overview["actors"]}
        nodes = {node["id"]: node for overview in overviews for node in overview["nodes"] if node["alive"]}
        by_node = await asyncio.gather(*map(self._workers_on, nodes.values()))
        return sorted((it for found in by_node for it in found), key=lambda it: it.info["started_s"])

    async def ask(self, node_id: str, address: str, question: Message) -> Any:
        """None, after a warning, if that node does not answer."""
        if (daemon := self._daemons.get(node_id)) is None or daemon.failure:
            daemon = self._daemons[node_id] = Client(address, self._token, node_service(node_id), 1.0)
            daemon.connect()
        try:
            async with asyncio.timeout(_ANSWER_S_MAX):
                return await daemon.request(question)
        except (ActorrtError, TimeoutError) as error:
            self._warn(str(error) or f"Node {node_id} at {address} does not answer, so it is left out.")
            return None

    def close(self) -> None:
        for client in (*self._heads, *self._daemons.values()):
            client.close(ActorrtError("The connection was closed."))

    async def _inspect(self, head: Observer) -> dict[str, Any] | str:
        try:
            async with asyncio.timeout(_ANSWER_S_MAX):
                return dict(await head.inspect(nodes_only=False))
        except (ActorrtError, TimeoutError) as error:
            return str(error) or f"The head at {head.address} does not answer. Is its process stopped?"

    async def _workers_on(self, node: dict[str, Any]) -> list[Found]:
        infos = await self.ask(node["id"], node["address"], m.ListWorkers())
        return [Found(info, node["id"], node["address"], node["hostname"]) for info in infos or ()]

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            click.echo(f"Warning: {printable(text)}", err=True)


class NoCluster(ActorrtError):
    """None was named, and none runs on this host."""


@contextlib.asynccontextmanager
async def surveying(address: str) -> AsyncIterator[Survey]:
    if address != "auto" or os.environ.get(ADDRESS_VARIABLE, "auto") not in ("", "auto"):
        addresses = [resolve_address(address)]
    elif not (
        addresses := sorted({it.address for it in registry.running() + registry.running(registry.TIED)})
    ):
        raise NoCluster(
            f"No cluster, script or launch runs on this host with ACTORRT_HOME={home_dir()}. "
            "Run this on one of its hosts, with its ACTORRT_HOME, or give its head's --address."
        )
    tls.configure_from_environment()
    with contextlib.closing(Survey(addresses, tokens.load_token(create=False))) as survey:
        yield survey


def actors_called(target: str, workers: Sequence[Found]) -> list[Found]:
    """By the latest actor of that name, else by an id or its start, else by class."""
    named = [it.info["id"] for it in workers if it.info["name"] == target]
    prefix = named[-1] if named else target if len(target) >= _ID_CHARS_MIN else None
    by_id = [it for it in workers if prefix and it.info["id"].startswith(prefix)]
    return by_id or [it for it in workers if it.info["label"] == target]


def list_actors(workers: Sequence[Found]) -> str:
    plain = (it.info for it in workers if not it.info["run"])
    names = sorted({info["name"] or info["label"] for info in plain})
    more = ", and more that `actorrt status` lists" * (len(names) > _NAMES_SHOWN_MAX)
    return f"Actors: {', '.join(map(repr, names[:_NAMES_SHOWN_MAX])) or 'none'}{more}."
