"""The nodes of the cluster."""

from dataclasses import dataclass, fields

from actorrt.actors.client import session
from actorrt.wire import messages as m


@dataclass(frozen=True, kw_only=True)
class NodeInfo:
    id: str
    address: str
    alive: bool
    resources: dict[str, float]
    available: dict[str, float]
    labels: dict[str, str]


async def nodes() -> list[NodeInfo]:
    """The live nodes in the order in which they joined, then those that died."""
    listed = await session.current().head.request(m.Inspect(nodes_only=True))
    return [NodeInfo(**{field.name: node[field.name] for field in fields(NodeInfo)}) for node in listed]
