"""The actors of the cluster."""

from dataclasses import dataclass

from actorrt.actors.client import session
from actorrt.wire import messages as m


@dataclass(frozen=True, kw_only=True)
class ActorInfo:
    """One actor, as `await actorrt.actors()` lists it.

    Attributes:
        id: The actor's id, which `actorrt logs` and `actorrt stacks` accept.
        class_name: The name of its class.
        name: The name that it was given with `options(name=...)`, if any.
        node_id: Its node, or None while it waits for resources.
        state: `"waiting"`, `"starting"`, `"alive"` or `"stopping"`.
        resources: What it has reserved.
        restarts: How often it has restarted.
        rank: Its rank, if it is a member of a group.
    """

    id: str
    class_name: str
    name: str | None
    node_id: str | None
    state: str
    resources: dict[str, float]
    restarts: int
    rank: int | None


async def actors() -> list[ActorInfo]:
    """List the cluster's actors that have not ended, oldest first, without trials, ranks and controllers."""
    return [ActorInfo(**fields) for fields in await session.current().head.request(m.ListActors())]
