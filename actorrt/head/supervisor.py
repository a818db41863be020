"""The lives of actors and placement groups: creation, placement, restarts and ownership."""

import signal

from actorrt.errors import ActorrtError, Unschedulable
from actorrt.head import actor_groups
from actorrt.head import records as r
from actorrt.head.effects import Effects, ReplyTo
from actorrt.head.entries import ActorEntry, GroupEntry, NodeEntry
from actorrt.head.object_locations import ObjectLocations
from actorrt.head.placement.explain import sentence
from actorrt.head.placement.placer import Placed, Placer
from actorrt.head.placement.request import Plan
from actorrt.head.state import ClusterState
from actorrt.wire import messages as m
from actorrt.wire.codec import Message
from actorrt.wire.schemas import ActorStatus, Death, GroupView, bare_status, worker_id

ORPHAN_GRACE_S = 1.0
FAILED_STARTS_MAX = 5
_KILLS = (signal.SIGKILL, signal.SIGTERM)


class Supervisor:
    def __init__(self, state: ClusterState, effects: Effects, locations: ObjectLocations) -> None:
        self.placer = Placer(state)
        self.now_s = 0.0
        self.has_work = True  # Whether the queue should be gone through again.
        self._state = state
        self._effects = effects
        self._locations = locations
        self._references = locations.references
        self._watchers: dict[str, set[str]] = {}  # By actor.
        self._watched: dict[str, set[str]] = {}  # By client.
        for group in state.groups.values():
            self._request_bundles(group)
        for actor in state.actors.values():
            if actor.place is None:
                self._request(actor)

    # Questions from clients

    def spawn(self, reply_to: ReplyTo, creator: str, spawn: m.Spawn) -> None:
        state, spec = self._state, spawn.spec
        group_id = spec["need"]["group"]
        if spawn.actor_id in state.actors or spawn.actor_id in state.tombstones:
            self._effects.answer(reply_to, [self.watch(reply_to[0], spawn.actor_id), None])
        elif spec["name"] in state.names:
            if spawn.get_if_exists:
                self.look_up(reply_to, spec["name"] or "")
            else:
                taken = f"The name {spec['name']!r} is taken. Pass get_if_exists=True to share that actor."
                self._effects.answer(reply_to, error=ValueError(taken))
        elif group_id is not None and (group_id not in state.groups or state.groups[group_id].doomed):
            released = f"The placement group {group_id} was released. Spawn inside its `async with` block."
            self._effects.answer(reply_to, error=Unschedulable(released))
        elif "group" in spec["interface"]:
            self._spawn_group(reply_to, creator, spawn)
        else:
            self._effects.commit(r.ActorAdded(spawn.actor_id, creator, spec, spawn.profile, spawn.payload))
            self._references.hold(spawn.actor_id, spawn.references)
            self._request(state.actors[spawn.actor_id])
            self._effects.answer(reply_to, [self.watch(reply_to[0], spawn.actor_id), None])

    def _spawn_group(self, reply_to: ReplyTo, creator: str, spawn: m.Spawn) -> None:
        try:
            records = actor_groups.creation_records(self._state, creator, spawn)
        except Unschedulable as error:
            self._effects.answer(reply_to, error=error)
            return
        for record in records:
            self._effects.commit(record)
        members = self._state.actor_groups[spawn.actor_id]
        if own := actor_groups.own_placement_group(self._state, members[0]):
            self._request_bundles(own)
        for rank in sorted(members):
            self._references.hold(members[rank].id, spawn.references)
            self._request(members[rank])
        self._effects.answer(reply_to, [self.watch(reply_to[0], spawn.actor_id), None])

    def look_up(self, reply_to: ReplyTo, name: str) -> None:
        if actor := self._state.names.get(name):
            self._effects.answer(reply_to, [self.watch(reply_to[0], actor.id), actor.spec["interface"]])
            return
        names = ", ".join(map(repr, sorted(self._state.names)[:30])) or "none"
        self._effects.answer(
            reply_to, error=ValueError(f"No live actor is named {name!r}. Names in use: {names}.")
        )

    def watch(self, client: str, actor_id: str) -> ActorStatus:
        if actor := self._state.actors.get(actor_id):
            self._watchers.setdefault(actor_id, set()).add(client)
            self._watched.setdefault(client, set()).add(actor_id)
            return actor.status()
        unknown = f"Actor {actor_id} is unknown to this cluster: it ended long ago, or belongs to another."
        return self._state.tombstones.get(actor_id) or bare_status(
            actor_id, "dead", death={"message": unknown}
        )

    def forget_watcher(self, client: str) -> None:
        for actor_id in self._watched.pop(client, ()):
            self._watchers[actor_id].remove(client)

    def kill(self, actor: ActorEntry, reason: str, grace_s: float) -> None:
        if actor.id not in self._state.actors:  # It has just ended with its actor group.
            return
        if actor.place is None:
            self._end(actor, {"message": f"{sentence(actor.title)} {reason}."})
        elif actor.doom is None or grace_s < actor.doom.grace_s:
            self._effects.commit(
                r.ActorDoomed(actor.id, actor.doom.reason if actor.doom else reason, grace_s)
            )
            self._effects.send(actor.place.node.id, m.StopWorker(actor.id, actor.incarnation, grace_s))

    def tell_its_node(self, actor_id: str, message: Message) -> bool:
        actor = self._state.actors.get(actor_id)
        if actor is None or actor.place is None or actor.place.node.id in self.placer.unreachable:
            return False
        self._effects.send(actor.place.node.id, message)
        return True

    def reserve(self, reply_to: ReplyTo, creator: str, reserve: m.Reserve) -> None:
        if reserve.group_id not in self._state.groups:
            self._effects.commit(r.GroupAdded(reserve.group_id, creator, reserve.need))
            self._request_bundles(self._state.groups[reserve.group_id])
        self._effects.answer_later("reserved", reserve.group_id, reply_to)
        self._announce_if_whole(self._state.groups[reserve.group_id])

    def watch_group(self, reply_to: ReplyTo, group_id: str, known: GroupView | None) -> None:
        if (group := self._state.groups.get(group_id)) is None:
            self._effects.answer(reply_to)
        elif (view := group.view()) != known:
            self._effects.answer(reply_to, view)
        else:
            self._effects.answer_later("changed", group_id, reply_to)

    def move_bundles(self, move: m.MoveBundles) -> None:
        if (group := self._state.groups.get(move.group_id)) is None or group.doomed:
            return
        used = {actor.place.bundle for actor in group.actors.values() if actor.place}.union(move.held)
        empty = [i for i, place in group.places.items() if place.node.id in move.node_ids and i not in used]
        batches = [[index] for index in empty]
        if group.need["strategy"] == "STRICT_PACK":
            batches = [empty] if len(empty) == len(group.places) > 0 else []
        for indexes in batches:
            if plan := self.placer.fit_elsewhere(group, indexes, move.node_ids):
                self._effects.commit(r.BundlesVacated(group.id, indexes))
                self._place_bundles(group, indexes, plan)
                self.on_sites_changed()

    def release(self, group: GroupEntry, reason: str) -> None:
        if not group.doomed:
            self._effects.commit(r.GroupDoomed(group.id))
            self.placer.withdraw(group.id)
            for actor in list(group.actors.values()):
                self.kill(actor, reason, ORPHAN_GRACE_S)
        self._remove_if_empty(group.id)

    def owner_gone(self, owner: str) -> None:
        self._locations.owner_gone(owner)
        for thing in list(self._state.owned.get(owner, {}).values()):
            if isinstance(thing, GroupEntry):
                self.release(thing, "was stopped because the creator of its placement group ended")
            elif thing.id in self._state.actors:
                self.kill(thing, "was stopped because its creator ended", ORPHAN_GRACE_S)

    # Reports from daemons

    def _current(self, node_id: str, actor_id: str, incarnation: int) -> ActorEntry | None:
        actor = self._state.actors.get(actor_id)
        is_current = (
            actor and actor.incarnation == incarnation and actor.place and actor.place.node.id == node_id
        )
        return actor if is_current else None

    def on_ready(self, node_id: str, ready: m.WorkerReady) -> None:
        if (actor := self._current(node_id, ready.actor_id, ready.incarnation)) and not actor.ready:
            self._effects.commit(
                r.ActorReady(actor.id, ready.local_address, ready.address, ready.cold_reason)
            )
            if not actor.spec["is_task"]:
                self._announce(actor)
                if actor.spec["max_restarts"] == 0:  # Nothing will load its arguments again.
                    self._references.holder_gone(actor.id)

    def on_gone(self, node_id: str, gone: m.WorkerGone) -> None:
        if actor := self._current(node_id, gone.actor_id, gone.incarnation):
            self._on_death(actor, gone.death)
            if self._state.nodes[node_id].draining and (
                group := self._state.groups.get(actor.need["group"] or "")
            ):
                self._move_empty_bundles(group)

    def reconcile(self, node: NodeEntry, workers: set[tuple[str, int]]) -> None:
        """Repeat the orders that a daemon may have missed while it was out of touch."""
        for actor in list(node.actors.values()):
            self._end_readings(actor, "Its node was out of reach.")
            if (actor.id, actor.incarnation) in workers:
                if actor.doom or actor_groups.is_behind(actor):
                    grace_s = actor.doom.grace_s if actor.doom else 0
                    self._effects.send(node.id, m.StopWorker(actor.id, actor.incarnation, grace_s))
            elif actor.doom or actor.ready or actor_groups.is_behind(actor):
                self._on_death(actor, {"message": "is no longer known to its daemon"})
            else:
                self._start(actor, is_repeat=True)
        for actor_id, incarnation in sorted(workers):
            if not self._current(node.id, actor_id, incarnation):
                self._effects.send(node.id, m.StopWorker(actor_id, incarnation, 0))
        self.on_sites_changed()

    def lose_node(self, node: NodeEntry, reason: str) -> None:
        for actor in list(node.actors.values()):
            self._references.worker_lost(worker_id(actor.id, actor.incarnation), actor.id)
            self._on_death(actor, {"message": f"was lost with its node, which {reason}", "node_lost": True})
        affected = self._groups_on(node)
        self._effects.commit(r.NodeLost(node.id, reason))
        for group in affected:
            self._announce_view(group)
            self._request_bundles(group)
        self.on_sites_changed()

    def on_draining(self, node: NodeEntry) -> None:
        for group in self._groups_on(node):
            self._move_empty_bundles(group)
            self._announce_view(group)
        self.on_sites_changed()

    def _groups_on(self, node: NodeEntry) -> list[GroupEntry]:
        return [g for g in self._state.groups.values() if any(p.node is node for p in g.places.values())]

    def _move_empty_bundles(self, group: GroupEntry) -> None:
        """Place the unused bundles on draining nodes again now, since such a node may stay for long."""
        used = {actor.place.bundle for actor in group.actors.values() if actor.place}
        empty = [index for index, place in group.places.items() if place.node.draining and index not in used]
        if empty and not group.doomed:
            self._effects.commit(r.BundlesVacated(group.id, empty))
            self._announce_view(group)
            self._request_bundles(group)
            self.on_sites_changed()

    def on_node_added(self) -> None:
        for group in self._state.groups.values():
            if group.abandoned:
                self._effects.commit(r.BundlesAbandoned(group.id, None))
                self._announce_view(group)
                self._request_bundles(group)

    def on_sites_changed(self) -> None:
        self.placer.on_sites_changed()
        self.has_work = True

    def _on_death(self, actor: ActorEntry, death: Death) -> None:
        assert actor.place is not None
        node, node_lost = actor.place.node, death.get("node_lost", False)
        stays = not (node_lost or node.draining)
        how = actor.doom.reason if actor.doom else death["message"]
        where = f"{sentence(actor.title)} ({actor.id}) on node {node.id} ({node.spec['hostname']})"
        death = {**death, "message": f"{where} {how}" + ("" if "\n" in how or how.endswith(".") else ".")}
        if not actor.doom and (leader := actor_groups.ahead_of(actor)):
            assert leader.death is not None
            self._restart(actor, leader.death, leader.incarnation, is_free=True, stays=stays)
            return
        members = [actor] if actor.members is None else list(actor.members.values())
        # A constructor that failed by itself would fail again. One that was killed or lost its node may not.
        by_itself = not (actor.ready or node_lost or death.get("preempted") or death.get("signal") in _KILLS)
        failed_starts = members[0].failed_starts = members[0].failed_starts + 1 if by_itself else 0
        never_built = by_itself and (actor.incarnation == 0 or failed_starts >= FAILED_STARTS_MAX)
        limit, restarts = actor.spec["max_restarts"], sum(member.restarts for member in members)
        # A drain is no crash, so an actor that may restart at all spends no restart on it. Nor does a
        # member that was still waiting for the rest of its group.
        is_free = death.get("preempted", False) or not actor_groups.is_assembled(actor)
        may_restart = limit < 0 or restarts < limit or (is_free and limit > 0)
        if actor.doom or never_built or not may_restart:
            self._end(actor, death)
            return
        if actor.members is not None:
            death["rank"] = actor.spec["context"]["rank"]
        self._restart(actor, death, actor.incarnation + 1, is_free=is_free, stays=stays)
        for member in members:
            if member.incarnation < actor.incarnation and member.place:  # No handler runs in a collective.
                self._effects.send(member.place.node.id, m.StopWorker(member.id, member.incarnation, 0))
            elif member.incarnation < actor.incarnation:
                self._restart(member, death, actor.incarnation, is_free=True, stays=False)

    def _restart(
        self, actor: ActorEntry, death: Death, incarnation: int, *, is_free: bool, stays: bool
    ) -> None:
        former = worker_id(actor.id, actor.incarnation)
        while actor.incarnation < incarnation:  # A member may have missed a generation of its group.
            self._effects.commit(r.ActorRestarted(actor.id, death, not is_free, stays))
        self._end_readings(actor, "It has ended, and is restarting.")
        self._references.holder_gone(former)
        self.owner_gone(former)
        if stays:
            self._start(actor)
        else:
            self._request(actor)
        self._announce(actor)

    def _end(self, actor: ActorEntry, death: Death) -> None:
        """End an actor for good. A member takes its whole group with it."""
        if actor.members is None:
            self._remove(actor, death)
            return
        if cause := actor_groups.cause_of_end(self._state, actor):
            self._remove(actor, cause)
            return
        death = {**death, "rank": actor.spec["context"]["rank"]}
        self._remove(actor, death)
        for member in list(actor.members.values()):
            if member.place is None:
                self._remove(member, death)
            elif not member.doom:
                self.kill(member, "was stopped with its group", ORPHAN_GRACE_S)
        if own := actor_groups.own_placement_group(self._state, actor):
            self.release(own, "was stopped with its group")

    def _remove(self, actor: ActorEntry, death: Death) -> None:
        status = bare_status(
            actor.id, "dead", actor.incarnation, actor.place.node.id if actor.place else None, death
        )
        self.placer.withdraw(actor.id)
        self._effects.commit(r.ActorEnded(status))
        self._end_readings(actor, "It has ended.")
        self.has_work = True
        for holder in (actor.id, worker_id(actor.id, actor.incarnation)):
            self._references.holder_gone(holder)
        self.owner_gone(worker_id(actor.id, actor.incarnation))
        self._locations.drop_all_of(actor.id)
        for client in sorted(self._watchers.pop(actor.id, ())):
            self._watched[client].remove(actor.id)
            self._effects.send(client, m.ActorUpdate(status))
        self._remove_if_empty(actor.need["group"] or "")

    def _end_readings(self, actor: ActorEntry, reason: str) -> None:
        """Answer the open requests for this actor's stacks and activity, which its daemon will not."""
        self._effects.happened("stacks", actor.id, reason)
        self._effects.happened("activity", actor.id)
        self._effects.happened("met", actor.id)

    # Placement

    def _request(self, requester: ActorEntry | GroupEntry) -> None:
        self.has_work |= self.placer.submit(requester, self.now_s)

    def _request_bundles(self, group: GroupEntry) -> None:
        if group.missing_bundles() and not (group.doomed or group.abandoned):
            self._request(group)

    def place(self) -> None:
        while self.has_work:
            self.has_work = False
            for decision in self.placer.decide():
                if isinstance(decision, Placed):
                    self._on_placed(*decision)
                else:
                    self.refuse(*decision)

    def _on_placed(self, requester: ActorEntry | GroupEntry, plan: Plan) -> None:
        if isinstance(requester, GroupEntry):
            if "title" in requester.need:
                plan = actor_groups.in_rank_order(plan)
            self._place_bundles(requester, requester.missing_bundles(), plan)
            return
        [((node, bundle), grant)] = plan
        self._effects.commit(r.ActorPlaced(requester.id, node.id, bundle, grant))
        assert requester.place is not None
        requester.place.since_s = self.now_s
        self._start(requester)
        if requester.spec["is_task"]:
            self._announce(requester)

    def _place_bundles(self, group: GroupEntry, indexes: list[int], plan: Plan) -> None:
        pairs = zip(indexes, plan, strict=False)
        places = [(index, node.id, grant) for index, ((node, _), grant) in pairs]
        self._effects.commit(r.BundlesPlaced(group.id, places))
        group.short_since_s = None
        for index, _, _ in places:
            group.places[index].since_s = self.now_s
        self._announce_if_whole(group)
        self._announce_view(group)
        self._request_bundles(group)
        self.placer.on_bundles_placed()
        self.has_work = True

    def refuse(self, requester: ActorEntry | GroupEntry, reason: str) -> None:
        self.placer.withdraw(requester.id)
        if isinstance(requester, ActorEntry):
            before = f"{requester.death['message']}\nIt cannot restart. " if requester.death else ""
            self._end(requester, {"message": before + reason, "unschedulable": True})
            return
        self._effects.commit(r.BundlesAbandoned(requester.id, reason))
        if requester.short_since_s is None:
            requester.short_since_s = self.now_s
        self._announce_if_whole(requester)
        self._announce_view(requester)
        self.on_sites_changed()

    def _start(self, actor: ActorEntry, *, is_repeat: bool = False) -> None:
        """Start an actor or, once all are placed, the members of its group."""
        starts = [(actor, actor.spec, actor.payload)] if actor.members is None else actor_groups.starts(actor)
        for entry, spec, payload in starts:
            assert entry.place is not None
            if entry is actor or not is_repeat:
                devices = {name: list(shares) for name, shares in entry.place.grant["devices"].items()}
                start = m.StartWorker(entry.id, entry.incarnation, spec, entry.profile, payload, devices)
                self._effects.send(entry.place.node.id, start)

    def _announce(self, actor: ActorEntry) -> None:
        for client in sorted(self._watchers.get(actor.id, ())):
            self._effects.send(client, m.ActorUpdate(actor.status()))

    def _announce_view(self, group: GroupEntry) -> None:
        self._effects.happened("changed", group.id, group.view())

    def _announce_if_whole(self, group: GroupEntry) -> None:
        if group.abandoned:
            self._effects.happened("reserved", group.id, error=Unschedulable(group.abandoned))
        elif not group.missing_bundles():
            node_ids = [group.places[index].node.id for index in sorted(group.places)]
            self._effects.happened("reserved", group.id, node_ids)

    def _remove_if_empty(self, group_id: str) -> None:
        if (group := self._state.groups.get(group_id)) and group.doomed and not group.actors:
            self._effects.commit(r.GroupRemoved(group_id))
            self._effects.happened(
                "reserved", group_id, error=ActorrtError(f"{sentence(group.title)} was released.")
            )
            self._effects.happened("released", group_id)
            self._effects.happened("changed", group_id)
            self.has_work = True
