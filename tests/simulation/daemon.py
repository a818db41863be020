"""A model of a node's daemon, which talks to the head through the real `DaemonHeadClient`."""

from actorrt.node import protocol, signals
from actorrt.node.daemon import HEAD_SILENCE_S_MAX, STOP_GRACE_S
from actorrt.node.head_client import DaemonHeadClient
from actorrt.node.object_store import ObjectStore
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.quantities import request_bundle
from actorrt.wire import messages as m
from actorrt.wire.schemas import worker_id
from tests.simulation.clock import Process
from tests.simulation.states import NodeStates
from tests.simulation.worker import Worker

PATIENCE_S = 300.0


class Daemon:
    def __init__(self, world, machine, resources, on_end, origin=None):
        """`on_end` is told whether it was declared dead, and so would come back under a new id."""
        self.process = Process(world.clock, machine, "daemon")
        self.id = f"{machine.name}-{self.process.pid}"
        self.workers = {}
        self.spec = {
            "id": self.id,
            "is_head": machine is world.head.machine,
            "hostname": machine.name,
            "pid": self.process.pid,
            "scope": machine.name,
            "local_address": "address",
            "address": None,
            "resources": request_bundle(None, None, resources),
            "devices": {"GPU": [f"gpu{n}" for n in range(int(resources.get("GPU", 0)))]},
            "sources": {},
            "labels": {NODE_ID_LABEL: self.id},
            "origin": origin,
        }
        self.uplink = DaemonHeadClient(
            "head", b"", PATIENCE_S, self._make_join, self._on_order, lambda _: self.end()
        )
        self.store = ObjectStore(
            *(self.id, None, b"", {"store_bytes_max": 1 << 30, "spill_folder": None}, ()),
            lambda owner: self.uplink.report(m.HoldsObjects(owner)),
            lambda stored: self.uplink.report(m.Stored(self.uplink.next_serial, *stored[:3])),
        )
        self.states = NodeStates(world, self)
        self._world, self._on_end = world, on_end
        self._heartbeat_s = 0.25
        self._is_draining = self._is_terminating = self._is_ending = False
        self.process.on_death.append(self._on_death)
        self.process.call_soon(self.uplink.connect)
        self.process.call_later(self._heartbeat_s, self._beat)
        world.daemons[self.id] = self

    def on_sigterm(self):
        if not self._is_terminating:
            self._is_terminating = True
            self.uplink.report(m.Leaving(done=False))
            self._drain(max(self._graces_s(), default=0))

    def on_gone(self, worker, death):
        del self.workers[worker.id]
        self.uplink.report(m.WorkerGone(worker.begin.actor_id, worker.begin.incarnation, death))
        if self._is_ending:
            self._exit_if_empty()
        elif (self._is_draining and not self.workers) or (self._is_terminating and not self._graces_s()):
            self.end()

    def _graces_s(self):
        return [grace_s for worker in self.workers.values() if (grace_s := worker.begin.spec["grace_s"])]

    def _make_join(self, returning, unconfirmed):
        workers = [worker.begin[:2] for worker in self.workers.values()]
        holders = self.store.holders() + self.states.holders()
        return m.Join(m.VERSIONS, self.spec, returning, unconfirmed, workers, holders, [])

    def _beat(self):
        self.process.call_later(self._heartbeat_s, self._beat)
        self.uplink.beat(round(HEAD_SILENCE_S_MAX / self._heartbeat_s), [], None)

    def _on_order(self, order):
        match order:
            case m.StartWorker() if self._is_ending or self._is_terminating:
                death = {"message": "was not started, as its node is leaving", "preempted": True}
                self.uplink.report(m.WorkerGone(order.actor_id, order.incarnation, death))
            case m.StartWorker() if worker_id(*order[:2]) not in self.workers:
                begin = protocol.WorkerSetup(
                    *order, b"", "head", PATIENCE_S, self.id, "address", None, {}, None, []
                )
                self.workers[worker_id(*order[:2])] = Worker(self._world, self, begin)
            case m.StopWorker(actor_id, incarnation, grace_s):
                if worker := self.workers.get(worker_id(actor_id, incarnation)):
                    worker.stop(grace_s)
            case m.SignalWorker(actor_id, signals.PREEMPTING):
                for worker in self.workers.values():
                    worker.is_warned |= worker.begin.actor_id == actor_id
            case m.ReadStacks(actor_id):
                self.uplink.report(m.Reading("stacks", actor_id, "Stacks."))
            case m.ReadActivity(actor_id):
                self.uplink.report(m.Reading("activity", actor_id, {"written": 0, "is_stopped": False}))
            case m.Drop(object_ids):
                for object_id in object_ids:
                    self.store.drop(object_id)
                    self._world.values.on_freed(object_id)
                self.uplink.report(m.Dropped(object_ids))
            case m.Departed(departed_id):
                self.store.on_departed(departed_id)
                self.states.on_departed(departed_id)
            case m.Joined(heartbeat_s):
                self._heartbeat_s = heartbeat_s
            case m.Leave(wait_s):
                self._drain(wait_s)

    def _drain(self, wait_s):
        self._is_draining = True
        for worker in self.workers.values():
            worker.is_warned = True
        self.process.call_later(wait_s if self.workers else 0, self.end)

    def end(self):
        if not self._is_ending:
            self._is_ending = True
            self.uplink.report(m.Leaving(done=False))
            for worker in self.workers.values():
                worker.stop(0 if self.uplink.was_refused else STOP_GRACE_S, preempted=True)
            self._exit_if_empty()

    def _exit_if_empty(self):
        if not self.workers:
            self.uplink._send(m.Leaving(done=True))
            self.process.kill()

    def _on_death(self, with_machine):
        del self._world.daemons[self.id]
        for worker in self.workers.values():
            worker.process.kill(with_machine=with_machine)
        self._on_end(self.uplink.was_refused)
