"""The head as a synchronous state machine: messages and ticks in, records and messages out.

This part tracks which nodes and clients are members, and routes everything else. A session is one program
that has joined the cluster, with all its workers. Its id is under the key "job" in an actor's spec.
"""

from collections.abc import Iterable

from actorrt.errors import ActorrtError
from actorrt.head import actor_groups
from actorrt.head import records as r
from actorrt.head.deadlocks import Deadlocks
from actorrt.head.debuggers import Debuggers
from actorrt.head.effects import Effects, ReplyTo
from actorrt.head.entries import ActorEntry, NodeEntry
from actorrt.head.leases import Leases
from actorrt.head.listings import Listings
from actorrt.head.object_locations import ObjectLocations
from actorrt.head.overview import list_actors, list_nodes, overview
from actorrt.head.placement.expected_nodes import ExpectedNodes, is_idle, node_loads
from actorrt.head.state import ClusterState
from actorrt.head.supervisor import Supervisor
from actorrt.wire import messages as m
from actorrt.wire.codec import Message
from actorrt.wire.frames import ProtocolError
from actorrt.wire.schemas import NODE_TIMEOUT_S, Demand, worker_id

TICK_S = 0.1
RECONNECT_GRACE_S = 0.4  # A live peer whose connection broke reconnects well within this time.
SESSION_RECONNECT_GRACE_S = 2.0
WAITING_NOTICE_S = 5.0
EARMARK_REVIEW_S = 1.0
HEARTBEAT_S_MAX = 1.0
_HEARTBEATS_PER_TIMEOUT = 5
_STALL_S = 0.25
_LOST_NODES_TOLD = 32
_DECLARED_DEAD = m.Refused("The head has given this process up for dead, and has ended what it created.")


class HeadCore:
    def __init__(
        self, history: Iterable[Message], now_s: float, node_timeout_s: float = NODE_TIMEOUT_S
    ) -> None:
        self.state = ClusterState()
        for record in history:
            self.state.apply(record)
        # This clock counts only the time that the head was running, so that a stalled head
        # does not declare healthy nodes dead.
        self._clock_s = 0.0
        self._last_seen_s = now_s
        self._node_timeout_s = node_timeout_s
        self._effects = Effects(self.state)
        self._locations = ObjectLocations(self.state, self._effects)
        self._supervisor = Supervisor(self.state, self._effects, self._locations)
        self._placer = self._supervisor.placer
        self._owners: dict[str, str | None] = {}  # By connected client.
        self._deadlines = dict.fromkeys(
            [*self.state.nodes, *self.state.sessions],
            (node_timeout_s, "did not come back after the head restarted"),
        )
        self._awaited_nodes = set(self.state.nodes)  # Nothing is placed until they report or expire.
        self._placer.unreachable.update(self.state.nodes)
        self._expected = ExpectedNodes(self.state, self._effects)
        self._deadlocks = Deadlocks(self.state, self._effects, self._supervisor)
        self._debuggers = Debuggers(self.state, self._effects, self._owners)
        self._leases = Leases(self.state, self._effects, self._placer)
        self.listings = Listings(self._effects)  # While there are any, the shell calls `send_part`.
        self._tasks: dict[str, m.TasksCounted] = {}  # By connected client.
        self._ending_sessions: set[str] = set()
        self._earmarks_due_s = 0.0

    def take_effects(self) -> tuple[list[Message], list[tuple[str, Message]]]:
        """Finish deciding, and hand over the records to write and then the messages to send."""
        if not self._awaited_nodes and self._supervisor.has_work:
            self._supervisor.place()
            self._leases.review()
        for session_id in sorted(self._ending_sessions):
            if session_id not in self.state.doomed_by_session:
                self._ending_sessions.remove(session_id)
                self._effects.happened("ended", session_id)
                self._tell_nodes(m.Departed(session_id))
        return self._effects.take()

    def tick(self, now_s: float) -> None:
        self._advance(now_s)
        for peer in [
            peer for peer, (deadline_s, _) in self._deadlines.items() if deadline_s <= self._clock_s
        ]:
            reason = self._deadlines.pop(peer)[1]
            if peer in self.state.nodes:
                self._lose_node(self.state.nodes[peer], reason)
            else:
                self._close_session(peer)
        for source in self._expected.lapsed(self._clock_s):
            self._expect(m.Expect(source, [], None))
        self._notice_long_waits()
        self._locations.drop_unused()
        self._debuggers.tick()
        if not self._awaited_nodes:
            self._deadlocks.tick(self._clock_s)
        if self._clock_s >= self._earmarks_due_s:
            self._earmarks_due_s = self._clock_s + EARMARK_REVIEW_S
            self._supervisor.has_work |= self._placer.move_earmarks(self._clock_s)

    def on_disconnect(self, peer: str, now_s: float) -> None:
        self._advance(now_s)
        if peer in self.state.nodes:
            self._placer.unreachable.add(peer)
            self._deadlines[peer] = (self._clock_s + RECONNECT_GRACE_S, "lost its daemon")
        elif peer in self._owners:
            del self._owners[peer]
            self._supervisor.forget_watcher(peer)
            self._deadlocks.forget(peer)
            self._tasks.pop(peer, None)
            self.listings.forget(peer)
            if peer in self.state.sessions:
                self._deadlines[peer] = (self._clock_s + SESSION_RECONNECT_GRACE_S, "")

    def on_message(self, peer: str, message: Message, now_s: float) -> None:
        self._advance(now_s)
        if isinstance(message, m.Ask):
            if peer in self._owners:
                self._on_question((peer, message.request_id), m.decode(message.question))
        elif isinstance(message, m.Hello | m.Join) and message.versions != m.VERSIONS:
            mismatch = (
                f"The cluster runs {m.VERSIONS}, but this is {message.versions}. Install the same on both."
            )
            self._effects.send(peer, m.Refused(mismatch))
        elif isinstance(message, m.Hello):
            self._on_hello(message)
        elif isinstance(message, m.Join):
            self._on_join(message)
        elif peer in self.state.nodes:
            self._expect_heartbeat(peer)
            self._on_report(peer, message)

    def _advance(self, now_s: float) -> None:
        self._clock_s += min(now_s - self._last_seen_s, _STALL_S)
        self._last_seen_s = now_s
        self._supervisor.now_s = self._clock_s

    # Nodes

    def _expect_heartbeat(self, node_id: str) -> None:
        self._deadlines[node_id] = (self._clock_s + self._node_timeout_s, "went silent")

    def _on_join(self, join: m.Join) -> None:
        node_id = join.spec["id"]
        if node_id not in self.state.nodes:
            if join.returning:
                reason = self.state.lost_nodes.get(node_id, (None, "is unknown to this head"))[1]
                self._effects.send(node_id, m.Refused(f"Node {node_id} was declared dead: it {reason}."))
                return
            self._effects.commit(r.NodeAdded(join.spec))
            self._forget_former_head_node(self.state.nodes[node_id])
            self._supervisor.on_node_added()
        node = self.state.nodes[node_id]
        node.pool.shunned = join.shunned_devices
        self._expect_heartbeat(node_id)
        self._placer.unreachable.discard(node_id)
        is_first_join = node_id in self._awaited_nodes
        self._awaited_nodes.discard(node_id)
        heartbeat_s = min(HEARTBEAT_S_MAX, self._node_timeout_s / _HEARTBEATS_PER_TIMEOUT)
        self._effects.send(node_id, m.Joined(heartbeat_s, self._lately_lost()))
        if node.drain:
            self._effects.send(node_id, m.Leave(node.drain.grace_s, False))
        self._effects.happened("joined", "")
        for report in map(m.decode, join.unconfirmed):
            if is_first_join and isinstance(report, m.Stored):
                self._locations.references.on_stored(node_id, report, is_older_than_head=True)
            else:
                self._on_report(node_id, report)
        workers = {(actor_id, incarnation) for actor_id, incarnation in join.workers}
        self._supervisor.reconcile(node, workers)
        self._locations.on_join(node_id, join.object_holders)

    def _lately_lost(self) -> list[str]:
        return list(self.state.lost_nodes)[-_LOST_NODES_TOLD:]

    def _forget_former_head_node(self, new: NodeEntry) -> None:
        """Give up the former head's node when a new head node joins, since it will not come back."""
        for node_id in sorted(self._awaited_nodes if new.spec["is_head"] else ()):
            if self.state.nodes[node_id].spec["is_head"]:
                self._lose_node(self.state.nodes[node_id], "ended with the former head")

    def _drain(self, node: NodeEntry, grace_s: float) -> None:
        if node.drain is None or grace_s < node.drain.grace_s:
            self._effects.commit(r.NodeDraining(node.id, grace_s))
            self._supervisor.on_draining(node)
        for client, owner in self._owners.items():
            if owner and self._locations.has_stored_on(node.id, owner):
                self._effects.send(client, m.NodeLeaving(node.id))

    def _expect(self, expect: m.Expect) -> Demand | None:
        if self._expected.renew(expect, self._clock_s):
            self._supervisor.on_node_added()
            self._supervisor.on_sites_changed()
        if expect.report is None:
            return None
        return {"requests": self._placer.wanted(), "nodes": node_loads(self.state)}

    def _on_report(self, node_id: str, report: Message) -> None:
        match report:
            case m.WorkerReady():
                self._supervisor.on_ready(node_id, report)
            case m.WorkerGone():
                self._supervisor.on_gone(node_id, report)
            case m.Output(session_id):
                self._effects.send(session_id, report)
            case m.Heartbeat(reports, shunned_devices, usage, store):
                node = self.state.nodes[node_id]
                node.pool.shunned, node.usage = shunned_devices, usage or node.usage
                node.store = store
                self._effects.send(node_id, m.Heartbeat(reports, []) if usage or store else report)
            case m.Leaving(done=False):
                self._drain(self.state.nodes[node_id], 0)
            case m.Leaving():
                self._lose_node(self.state.nodes[node_id], "has left the cluster")
            case m.Reading(kind, actor_id, value):
                self._effects.happened(kind, actor_id, value)
            case m.HoldsObjects(owner):
                self._locations.on_holds(node_id, owner)
            case m.Stored():
                self._locations.references.on_stored(node_id, report)
            case m.Counted():
                self._locations.references.on_counted(node_id, report)
            case m.Dropped(object_ids):
                self._locations.on_dropped(node_id, object_ids)
            case _:
                raise ProtocolError(f"a node sent {type(report).__name__}")

    def _lose_node(self, node: NodeEntry, reason: str) -> None:
        self._deadlines.pop(node.id, None)
        self._placer.unreachable.discard(node.id)
        self._awaited_nodes.discard(node.id)
        # The workers of a silent daemon may still run. Tell them before their actors restart elsewhere.
        for actor in node.actors.values():
            if (client := worker_id(actor.id, actor.incarnation)) in self._owners:
                self._effects.send(client, _DECLARED_DEAD)
        self._supervisor.lose_node(node, reason)
        self._locations.node_gone(node.id)
        self._effects.send(node.id, m.Refused(f"Node {node.id} was declared dead: it {reason}."))
        for peer in (*self.state.nodes, *self.state.sessions):
            self._effects.send(peer, m.NodeGone(node.id))

    def _tell_nodes(self, message: Message) -> None:
        for node_id in self.state.nodes:
            self._effects.send(node_id, message)

    # Clients

    def _on_hello(self, hello: m.Hello) -> None:
        self.listings.forget(hello.client_id)
        if hello.owner == hello.client_id and "." not in hello.client_id:
            if hello.client_id not in self.state.sessions and not hello.returning:
                self._effects.commit(r.JobOpened(hello.client_id))
            self._deadlines.pop(hello.client_id, None)
            for node_id in self._lately_lost() if hello.returning else ():  # It may have missed the news.
                self._effects.send(hello.client_id, m.NodeGone(node_id))
        if hello.owner is None or self.state.is_live_owner(hello.owner):
            self._owners[hello.client_id] = hello.owner
            self._debuggers.on_hello(hello.client_id)
            if hello.returning:
                self._leases.ask_again()
        else:
            self._effects.send(hello.client_id, _DECLARED_DEAD)

    def _close_session(self, session_id: str) -> None:
        if session_id in self.state.sessions:
            self._effects.commit(r.JobClosed(session_id))
            self._supervisor.owner_gone(session_id)
        self._ending_sessions.add(session_id)

    def _on_question(self, reply_to: ReplyTo, question: Message) -> None:
        effects, supervisor, owner = self._effects, self._supervisor, self._owners[reply_to[0]] or ""
        match question:
            case m.Spawn() | m.Reserve() if not self.state.is_live_owner(owner):
                effects.answer(
                    reply_to, error=ActorrtError("This process's session has ended. Call init() again.")
                )
            case m.Spawn(_, spec) if "lease" in spec and self.state.is_live_owner(reply_to[0]):
                supervisor.spawn(reply_to, reply_to[0], question)  # A task's own tasks end with its worker.
            case m.Spawn():
                supervisor.spawn(reply_to, owner, question)
            case m.Kill(actor_id, grace_s):
                effects.answer(reply_to, supervisor.watch(reply_to[0], actor_id))
                if actor := self.state.actors.get(actor_id):
                    supervisor.kill(actor, "was killed on request", grace_s)
            case m.Watch(actor_id):
                effects.answer(reply_to, supervisor.watch(reply_to[0], actor_id))
            case m.Rendezvous():
                actor_groups.meet(self.state, effects, reply_to, question)
            case m.LookUp(name):
                supervisor.look_up(reply_to, name)
            case m.Reserve():
                supervisor.reserve(reply_to, owner, question)
            case m.MoveBundles():
                supervisor.move_bundles(question)
                effects.answer(reply_to)
            case m.WatchGroup(group_id, known):
                supervisor.watch_group(reply_to, group_id, known)
            case m.SignalWorker(actor_id):
                supervisor.tell_its_node(actor_id, question)
                effects.answer(reply_to)
            case m.ReadStacks(actor_id):
                effects.answer_later("stacks", actor_id, reply_to)
                if not supervisor.tell_its_node(actor_id, question):
                    effects.happened("stacks", actor_id, "It is not running, or its node is out of reach.")
            case m.ReadActivity(actor_id):
                effects.answer_later("activity", actor_id, reply_to)
                if not supervisor.tell_its_node(actor_id, question):
                    effects.happened("activity", actor_id)
            case m.Waiting(waits):
                self._deadlocks.on_waiting(reply_to[0], waits)
                effects.answer(reply_to)
            case m.TasksCounted():
                self._tasks[reply_to[0]] = question
                effects.answer(reply_to)
            case m.AskCaller() | m.AnswerDebugger() | m.LeaveDebugger():
                self._debuggers.on_question(reply_to, question)
            case m.Release(group_id) if group_id in self.state.groups:
                effects.answer_later("released", group_id, reply_to)
                supervisor.release(self.state.groups[group_id], "was stopped with its placement group")
            case m.Release():
                effects.answer(reply_to)
            case m.Free(object_id):
                self._locations.free(reply_to, object_id)
            case m.Counted():
                if owner in self.state.sessions:
                    self._locations.references.on_counted(owner, question)
                effects.answer(reply_to)
            case m.Locate(scope) if self.state.nodes:
                effects.answer(reply_to, self._locate(scope))
            case m.Locate(_, wait):
                effects.answer_later("joined", "", reply_to) if wait else effects.answer(reply_to)
            case m.Expect():
                effects.answer(reply_to, self._expect(question))
            case m.Drain(node_id, only_if_idle=True) if not is_idle(self.state, node_id):
                effects.answer(reply_to)
            case m.Drain(node_id, grace_s) if node_id in self.state.nodes:
                self._drain(self.state.nodes[node_id], grace_s)
                effects.send(node_id, m.Leave(grace_s, False))
                effects.answer(reply_to, len(self.state.nodes[node_id].actors))
            case m.Drain():
                effects.answer(reply_to, 0)
            case m.Dismiss(force):
                self._tell_nodes(m.Leave(0, force))
                for session_id in self.state.sessions:
                    effects.send(session_id, m.Refused("The cluster was stopped."))
                effects.answer(reply_to)
            case m.Inspect(nodes_only=True):
                self.listings.start(reply_to, list_nodes(self.state, self._placer))
            case m.Inspect():
                listing = overview(
                    self.state, self._placer, self._expected, self._tasks, lambda: self._clock_s
                )
                self.listings.start(reply_to, listing)
            case m.ListActors():
                self.listings.start(reply_to, list_actors(self.state))
            case m.OwnsAnything(worker):
                effects.answer(reply_to, worker in self.state.owned or self._locations.has_stored(worker))
            case m.EndSession():
                effects.answer_later("ended", owner, reply_to)
                self._close_session(owner)
            case _:
                raise ProtocolError(f"a client asked {type(question).__name__}")

    def _locate(self, scope: str) -> list[object]:
        specs = [node.spec for node in sorted(self.state.nodes.values(), key=lambda node: node.draining)]
        head = max(specs, key=lambda spec: spec["is_head"])
        return [head["id"], max(specs, key=lambda spec: (spec["scope"] == scope, spec["is_head"]))]

    def _notice_long_waits(self) -> None:
        """Tell each session, once a tick at most, of a request that has just waited for long."""
        told: set[str] = set()
        for request in reversed(self._placer.newly_old(self._clock_s - WAITING_NOTICE_S)):
            requester = request.requester
            # A controller queues its ranks on purpose. That is news only if their creator holds resources.
            is_task = isinstance(requester, ActorEntry) and requester.spec["is_task"]
            by_design = is_task or requester.need.get("quiet")
            is_backlog = isinstance(requester, ActorEntry) and self._leases.is_backlog(requester)
            is_quiet = request.is_growth or (by_design and not request.held) or is_backlog
            if not is_quiet and requester.creator not in told:
                told.add(requester.creator)
                self._effects.send(requester.creator, m.StillWaiting(self._placer.why_waiting(request)))
