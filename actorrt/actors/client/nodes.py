"""The nodes of the cluster."""

from dataclasses import dataclass, fields

from actorrt.actors.client import session
from actorrt.wire import messages as m


@dataclass(frozen=True, kw_only=True)
class NodeInfo:
    """One node, as `nodes()` lists it.

    Attributes:
        id: The node's id. A node that joins again gets a new one.
        address: The address of its daemon.
        alive: False once the node has died or left.
        resources: All that it offers.
        available: The part of that which is not reserved.
        labels: Its labels.
    """

    id: str
    address: str
    alive: bool
    resources: dict[str, float]
    available: dict[str, float]
    labels: dict[str, str]


async def nodes() -> list[NodeInfo]:
    """List the cluster's live nodes in the order in which they joined, and then the dead ones.

    Example:
        ```python
        async with actorrt.init(num_cpus=2):
            [node] = await actorrt.nodes()
            assert node.resources["CPU"] == 2
        ```
    """
    listed = await session.current().head.request(m.Inspect(nodes_only=True))
    return [NodeInfo(**{field.name: node[field.name] for field in fields(NodeInfo)}) for node in listed]
