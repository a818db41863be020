"""How a command finds workers. It asks their daemons, so neither they nor a controller need to answer."""

import asyncio
import contextlib
import os
import textwrap
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any, NamedTuple

import click
import psutil

from actorrt._util.home_folder import home_dir
from actorrt.cluster import registry
from actorrt.cluster.admin import Observer
from actorrt.cluster.discovery import ADDRESS_VARIABLE, resolve_address
from actorrt.errors import ActorrtError
from actorrt.runs.formatting.text import printable
from actorrt.wire import messages as m
from actorrt.wire import sockets
from actorrt.wire.auth import tls, tokens
from actorrt.wire.client import Client
from actorrt.wire.codec import Message
from actorrt.wire.schemas import WorkerInfo, node_service

_ANSWER_S_MAX = 10.0
_ID_CHARS_MIN = 4
_NAMES_SHOWN_MAX = 10
_COMMAND_CHARS_MAX = 120

any_cluster_option = click.option(
    "--address",
    default="auto",
    metavar="HOST:PORT",
    help="The cluster's head. Default: ACTORRT_ADDRESS, else each cluster on this host, private ones too.",
)


class ClusterInfo(NamedTuple):
    address: str
    program: str | None = None  # The one whose private cluster it is.

    @property
    def title(self) -> str:
        return (
            f"private cluster of {self.program} at {self.address}"
            if self.program
            else f"cluster at {self.address}"
        )


class Found(NamedTuple):
    info: WorkerInfo
    cluster: ClusterInfo
    node_id: str
    node_address: str
    hostname: str

    @property
    def whole_id(self) -> str:
        """Its group's id, or else its own."""
        return group[0] if (group := self.info["group"]) else self.info["id"]

    @property
    def kind(self) -> str:
        """Its label, without a member's rank."""
        return group[1] if (group := self.info["group"]) else self.info["label"]

    @property
    def title(self) -> str:
        if self.info["functions"] is not None:
            return f"task worker {self.info['id']}"
        name = f" {self.info['name']!r}" if self.info["name"] and not self.info["run"] else ""
        return f"{self.info['label']}{name} {self.info['id']}"


class Survey:
    def __init__(self, clusters: list[ClusterInfo], token: bytes) -> None:
        self._token = token
        self._heads = {cluster: Observer(cluster.address, token) for cluster in clusters}
        self._daemons: dict[str, Client] = {}
        self._warnings: set[str] = set()
        self.actor_ids: set[str] = set()  # As of the last look: those that live, or wait to start again.
        for head in self._heads.values():
            head.connect()

    async def overviews(self) -> dict[ClusterInfo, dict[str, Any]]:
        """A head that does not answer is a warning, unless none does."""
        answers = await asyncio.gather(*map(self._inspect, self._heads.values()))
        overviews = {
            it: answer for it, answer in zip(self._heads, answers, strict=True) if isinstance(answer, dict)
        }
        problems = [answer for answer in answers if isinstance(answer, str)]
        if not overviews:
            raise ActorrtError("\n".join(problems))
        for problem in problems:
            self._warn(problem)
        self.actor_ids = {actor["id"] for overview in overviews.values() for actor in overview["actors"]}
        return overviews

    async def workers(self) -> list[Found]:
        """Oldest first. A node that does not answer is a warning."""
        overviews = await self.overviews()
        nodes = {
            node["id"]: (it, node) for it in overviews for node in overviews[it]["nodes"] if node["alive"]
        }
        by_node = await asyncio.gather(*(self.workers_on(*place) for place in nodes.values()))
        return sorted((it for found in by_node for it in found), key=lambda it: it.info["started_s"])

    async def workers_on(self, cluster: ClusterInfo, node: dict[str, Any]) -> list[Found]:
        infos = await self.ask(node["id"], node["address"], m.ListWorkers())
        return [Found(info, cluster, node["id"], node["address"], node["hostname"]) for info in infos or ()]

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
        for client in (*self._heads.values(), *self._daemons.values()):
            client.close(ActorrtError("The connection was closed."))

    async def _inspect(self, head: Observer) -> dict[str, Any] | str:
        try:
            async with asyncio.timeout(_ANSWER_S_MAX):
                return dict(await head.inspect(nodes_only=False))
        except (ActorrtError, TimeoutError) as error:
            return str(error) or f"The head at {head.address} does not answer. Is its process stopped?"

    def _warn(self, text: str) -> None:
        if text not in self._warnings:
            self._warnings.add(text)
            click.echo(f"Warning: {printable(text)}", err=True)


class NoCluster(ActorrtError):
    """None was named, and none runs on this host."""


def find_clusters(address: str) -> list[ClusterInfo]:
    """The one that is named, or else all on this host, with those of `actorrt start` first."""
    if address != "auto" or os.environ.get(ADDRESS_VARIABLE, "auto") not in ("", "auto"):
        address = resolve_address(address)
        return [_describe(it) for it in registry.running(registry.TIED) if it.address == address][:1] or [
            ClusterInfo(address)
        ]
    clusters: list[ClusterInfo] = []
    for kind in (registry.STARTED, registry.TIED):
        for keeper in sorted(registry.running(kind), key=lambda it: (not it.is_head, it.start_ticks)):
            if not any(sockets.same_address(keeper.address, known.address) for known in clusters):
                clusters.append(_describe(keeper))
    if not clusters:
        raise NoCluster(
            f"No cluster, script or launch runs on this host with ACTORRT_HOME={home_dir()}. "
            "Run this on one of its hosts, with its ACTORRT_HOME, or give its head's --address. "
            "`actorrt start --head` starts a cluster."
        )
    return clusters


def _describe(keeper: registry.KeeperRecord) -> ClusterInfo:
    """A private cluster is known by its program, which is its keeper's parent."""
    if not sockets.is_local(keeper.address):
        return ClusterInfo(keeper.address)
    try:
        parent = psutil.Process(psutil.Process(keeper.pid).ppid())
        program, *arguments = parent.cmdline()
    except (psutil.Error, ValueError):
        return ClusterInfo(keeper.address, "a program that is ending")
    command = textwrap.shorten(" ".join([os.path.basename(program), *arguments]), _COMMAND_CHARS_MAX)
    return ClusterInfo(keeper.address, f"`{command}` (pid {parent.pid})")


def several_clusters(problem: str, clusters: Iterable[ClusterInfo]) -> ActorrtError:
    listed = "".join(f"\n  the {printable(cluster.title)}" for cluster in clusters)
    return ActorrtError(f"{problem} Give the --address of one:{listed}")


@contextlib.asynccontextmanager
async def surveying(clusters: list[ClusterInfo]) -> AsyncIterator[Survey]:
    tls.configure_from_environment()
    with contextlib.closing(Survey(clusters, tokens.load_token(create=False))) as survey:
        yield survey


def actors_called(target: str, workers: Sequence[Found]) -> list[Found]:
    """By each cluster's latest actor of that name, else by an id or its start, else by class or function.

    A group's name, id or class stands for all its members.
    """
    named = {it.cluster: it.info["id"] for it in workers if it.info["name"] == target}
    prefixes = tuple(named.values()) or (target,) * (len(target) >= _ID_CHARS_MIN)
    by_id = [it for it in workers if any(id_.startswith(prefixes) for id_ in (it.info["id"], it.whole_id))]
    return by_id or [
        it for it in workers if target in (it.info["label"], it.kind, *(it.info["functions"] or ()))
    ]


def list_actors(workers: Sequence[Found]) -> str:
    actors = {
        it.info["name"] or it.kind for it in workers if not it.info["run"] and it.info["functions"] is None
    }
    functions = {name for it in workers for name in it.info["functions"] or ()}
    return f"Actors: {_some_of(actors)}." + f" Tasks: {_some_of(functions)}." * bool(functions)


def _some_of(names: set[str]) -> str:
    more = ", and more that `actorrt status` lists" * (len(names) > _NAMES_SHOWN_MAX)
    return (", ".join(map(repr, sorted(names)[:_NAMES_SHOWN_MAX])) or "none") + more
