"""Actor groups: ranked actors that start, restart and end together.

A member is an ordinary actor, whose id stays across restarts. Its incarnation is the group's generation.
When one restarts, the others are *behind*: each is stopped and catches up. A generation starts once every
member is placed and none is behind, so its processes never overlap with those of the last.
"""

from actorrt.errors import Unschedulable
from actorrt.head import records as r
from actorrt.head.effects import Effects, ReplyTo
from actorrt.head.entries import ActorEntry, GroupEntry
from actorrt.head.placement.request import Plan
from actorrt.head.state import ClusterState
from actorrt.resources.quantities import describe
from actorrt.resources.rank_layout import Slot, elastic_variables, lay_out
from actorrt.wire import messages as m
from actorrt.wire.codec import Message
from actorrt.wire.schemas import ActorSpec, Death, Need, member_id, member_interface


def creation_records(state: ClusterState, creator: str, spawn: m.Spawn) -> list[Message]:
    """The members and, unless they were given one, their placement group."""
    spec, need = spawn.spec, spawn.spec["need"]
    label, size = spec["interface"]["group"]
    records: list[Message] = []
    if need["group"] is None:
        own_id, bundle_count = member_id(spawn.actor_id, size), size
        bundles: Need = {**need, "bundles": need["bundles"] * size, "title": f"a group of {size} {label}"}
        records.append(r.GroupAdded(own_id, "" if spec["detached"] else creator, bundles))
        need = {**need, "group": own_id, "selectors": [{}], "quiet": True}
    else:
        _check_room(state.groups[need["group"]], need, size)
        bundle_count = len(state.groups[need["group"]].need["bundles"])
    has_bundle_each = need["bundle"] is None and bundle_count == size
    for rank in range(size):
        of_member: ActorSpec = {
            **spec,
            "interface": member_interface(spec["interface"], rank),
            "name": None if rank else spec["name"],
            "need": {**need, "bundle": rank if has_bundle_each else need["bundle"]},
            "context": {**spec["context"], "rank": rank, "world_size": size},
            "gang": spawn.actor_id,
        }
        payload = b"" if rank else spawn.payload  # Rank 0's serves all.
        records.append(
            r.ActorAdded(member_id(spawn.actor_id, rank), creator, of_member, spawn.profile, payload)
        )
    return records


def _check_room(group: GroupEntry, need: Need, size: int) -> None:
    """Members are placed one by one, so those that fit would wait for ever for the rest."""
    bundles, [wanted] = group.need["bundles"], need["bundles"]
    room = sum(
        min((bundle.get(name, 0) // units for name, units in wanted.items()), default=size)
        for bundle in (bundles if need["bundle"] is None else [bundles[need["bundle"]]])
    )
    if room < size:
        raise Unschedulable(
            f"A group of {size} needs {describe(wanted)} for each member, but its placement group has room "
            f"for {room}. Ask for less, or reserve more."
        )


def own_placement_group(state: ClusterState, member: ActorEntry) -> GroupEntry | None:
    return state.groups.get(member_id(member.spec["gang"], member.spec["interface"]["group"][1]))


def in_rank_order(plan: Plan) -> Plan:
    """Give the ranks of each node consecutive numbers, as torchrun does."""
    order = {node: index for index, node in enumerate(dict.fromkeys(node for (node, _), _ in plan))}
    return sorted(plan, key=lambda entry: order[entry[0][0]])


def ahead_of(actor: ActorEntry) -> ActorEntry | None:
    """A member of the newest generation, if this one is of an older."""
    newest = max((actor.members or {}).values(), key=lambda member: member.incarnation, default=actor)
    return newest if newest.incarnation > actor.incarnation else None


def is_behind(actor: ActorEntry) -> bool:
    return ahead_of(actor) is not None


def is_assembled(actor: ActorEntry) -> bool:
    """Whether this generation has all its members placed. An actor in no group has nobody to wait for."""
    return actor.members is None or (
        len(actor.members) == actor.spec["interface"]["group"][1]
        and all(it.place and it.incarnation == actor.incarnation for it in actor.members.values())
    )


def cause_of_end(state: ClusterState, member: ActorEntry) -> Death | None:
    """The death of the member that has ended first, if any has."""
    assert member.members is not None
    for rank in range(member.spec["interface"]["group"][1]):
        if rank not in member.members and (
            ended := state.tombstones.get(member_id(member.spec["gang"], rank))
        ):
            return ended["death"]
    return None


def starts(member: ActorEntry) -> list[tuple[ActorEntry, ActorSpec, bytes]]:
    """Each member with its spec and payload for this generation, or nothing if that cannot start."""
    assert member.members is not None
    if not is_assembled(member) or any(it.doom for it in member.members.values()):
        return []
    members = [it for _, it in sorted(member.members.items())]
    slots = [
        Slot(place.bundle or 0, place.node.id, place.node.host, [*place.grant["devices"].get("GPU", ())])
        for it in members
        if (place := it.place)
    ]
    generation = member.incarnation
    common = elastic_variables(member.spec["gang"], generation, member.spec["max_restarts"])
    found = []
    for it, layout in zip(members, lay_out(slots), strict=True):
        spec: ActorSpec = {
            **it.spec,
            "context": {**it.spec["context"], **layout.position._asdict(), "generation": generation},
            "worker_env": {**it.spec["worker_env"], **common, **layout.variables},
            "visible_gpus": layout.visible_gpus,
            "has_gpu_each": layout.has_gpu_each,
        }
        found.append((it, spec, members[0].payload))
    return found


def meet(state: ClusterState, effects: Effects, reply_to: ReplyTo, asked: m.Rendezvous) -> None:
    """Pass rank 0's offer on. A member that is about to be stopped gets no answer."""
    actor = state.actors.get(asked.actor_id)
    if actor is None or actor.incarnation != asked.incarnation or not actor.members or 0 not in actor.members:
        return
    first = actor.members[0]
    if actor is first:
        first.offer, waiting = asked, list(actor.members.values())
    else:
        effects.answer_later("met", actor.id, reply_to)
        waiting = [actor]
    if first.offer and first.offer.incarnation == asked.incarnation:
        for member in waiting:
            effects.happened("met", member.id, first.offer.offer)
