"""`actorrt drain`."""

import asyncio
from typing import Any

import click

from actorrt.cli.connecting import address_option, connect
from actorrt.cli.flags import Seconds
from actorrt.errors import ActorrtError
from actorrt.wire import messages as m


@click.command()
@click.argument("node")
@address_option
@click.option(
    "--grace",
    type=Seconds(0, 30 * 86400),
    default=30,
    metavar="SECONDS",
    help="How long the node's actors may keep running. Default: 30.",
)
@click.option("--no-wait", is_flag=True, help="Do not wait for the node to leave.")
def drain(node: str, address: str, grace: float, no_wait: bool) -> None:
    """Take a node out of its cluster, after its work has had time to finish.

    NODE is the node's id or the start of it, its address, or its host's name.

    The node gets no new work, and its workers see context().preempting. It leaves when its actors have ended
    or the grace period is over. Actors with max_restarts then restart on another node, which does not count
    as one of their restarts. Values that were put() on the node are lost.

    \b
    Example:
      actorrt drain 3f9c --grace 600
    """
    asyncio.run(_drain(node, address, grace, not no_wait))


async def _drain(name: str, address: str, grace_s: float, wait: bool) -> None:
    async with connect(address) as head:
        node_id = _find(name, await head.live_nodes())
        actors = await head.request(m.Drain(node_id, grace_s))
        click.echo(f"Node {node_id} takes no new work. Its {actors} actor(s) have up to {grace_s:g} s.")
        if wait:
            await head.wait_for_node(node_id, lambda node: not node["alive"])
            click.echo(f"Node {node_id} has left.")


def _find(name: str, nodes: list[dict[str, Any]]) -> str:
    found = [node for node in nodes if name in (node["address"], node["hostname"])]
    found = found or [node for node in nodes if name and node["id"].startswith(name)]
    if len(found) == 1:
        return str(found[0]["id"])
    listed = ", ".join(f"{node['id']} ({node['hostname']})" for node in found or nodes) or "none"
    problem = f"{name!r} fits several nodes" if found else f"No live node is {name!r}. Live nodes"
    raise ActorrtError(f"{problem}: {listed}. Give the id of one node.")
