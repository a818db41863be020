"""The actors of the cluster."""

from dataclasses import dataclass

from actorrt.actors.client import session
from actorrt.wire import messages as m


@dataclass(frozen=True, kw_only=True)
class ActorInfo:
    id: str
    class_name: str
    name: str | None
    node_id: str | None  # None while it waits for resources.
    state: str  # "waiting", "starting", "alive" or "stopping".
    resources: dict[str, float]
    restarts: int
    rank: int | None  # In its group, if it is in one.


async def actors() -> list[ActorInfo]:
    """The actors that have not ended, oldest first. Trials, ranks and their controllers are left out."""
    return [ActorInfo(**fields) for fields in await session.current().head.request(m.ListActors())]
