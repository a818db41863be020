"""Drives the head's core with no processes, checking its state and its journal after every event."""

import itertools

from actorrt.head.core import TICK_S, HeadCore
from actorrt.head.records import record
from actorrt.resources.quantities import UNIT, request_bundle
from actorrt.wire import messages as m
from actorrt.wire.codec import encode
from actorrt.wire.frames import pack, unpack
from tests.head.consistency import check_state


def need(*bundles, strategy="PACK", selectors=({},), group=None, bundle=None):
    return {
        "bundles": [request_bundle(None, None, amounts) for amounts in bundles],
        "strategy": strategy,
        "selectors": list(selectors),
        "group": group,
        "bundle": bundle,
    }


def stored(records):
    return [unpack(pack(encode(entry))) for entry in records]


class Head:
    def __init__(self):
        self.now = 0.0
        self.journal = []
        self.sent = []
        self.specs = {}
        self.core = HeadCore([], self.now)
        self._request_ids = itertools.count()
        self.hello("job")

    @property
    def state(self):
        return self.core.state

    def _settle(self):
        records, messages = self.core.take_effects()
        self.journal += stored(records)
        self.sent += messages
        check_state(self.state)
        self.core._supervisor.has_work = True
        assert self.core.take_effects() == ([], []), "a pass over the queue was skipped that had work to do"
        if records:
            snapshot = stored(self.state.snapshot())
            for history in (self.journal, snapshot):
                assert stored(HeadCore(map(record.decode, history), 0).state.snapshot()) == snapshot

    def tell(self, peer, message):
        self.core.on_message(peer, message, self.now)
        self._settle()

    def ask(self, question, client="job"):
        request_id = next(self._request_ids)
        self.tell(client, m.Ask(request_id, encode(question)))
        return request_id

    def answer(self, request_id):
        return next((a for a in self.of_kind(m.Answer) if a.request_id == request_id), None)

    def of_kind(self, kind, to=None):
        return [message for peer, message in self.sent if isinstance(message, kind) and to in (None, peer)]

    def hello(self, client, returning=False):
        self.tell(client, m.Hello(m.VERSIONS, client, client, returning))

    def disconnect(self, peer):
        self.core.on_disconnect(peer, self.now)
        self._settle()

    def advance(self, seconds, beating=()):
        for _ in range(round(seconds / TICK_S)):
            self.now += TICK_S
            self.core.tick(self.now)
            self._settle()
            for node_id in beating:
                self.tell(node_id, m.Heartbeat(0, []))

    def restart(self):
        self.core = HeadCore(map(record.decode, self.journal), self.now)
        self.sent = []

    def add_node(self, node_id, labels=None, origin=None, **resources):
        self.specs[node_id] = {
            "id": node_id,
            "is_head": not self.specs,
            "hostname": "host",
            "pid": 1,
            "scope": "",
            "local_address": "@node",
            "address": None,
            "resources": {name: amount * UNIT for name, amount in resources.items()},
            "devices": {"GPU": [str(n) for n in range(resources.get("GPU", 0))]},
            "sources": {},
            "labels": labels or {},
            "origin": origin,
        }
        self.tell(node_id, m.Join(m.VERSIONS, self.specs[node_id], False, [], [], [], []))

    def rejoin(self, node_id, workers=(), unconfirmed=()):
        reports = [encode(report) for report in unconfirmed]
        self.tell(node_id, m.Join(m.VERSIONS, self.specs[node_id], True, reports, list(workers), [], []))

    def spawn(self, actor_id, wants=None, client="job", **fields):
        spec = {
            "interface": {"label": actor_id},
            "job": "job",
            "name": None,
            "detached": False,
            "max_restarts": 0,
            "is_task": False,
            "need": wants if wants and "bundles" in wants else need(wants or {}),
            **fields,
        }
        return self.ask(m.Spawn(actor_id, spec, b"profile", b"payload", False), client)

    def node_of(self, actor_id):
        actor = self.state.actors.get(actor_id)
        return actor.place.node.id if actor and actor.place else None

    def ready(self, actor_id):
        incarnation = self.state.actors[actor_id].incarnation
        self.tell(self.node_of(actor_id), m.WorkerReady(actor_id, incarnation, "@worker", None, None))

    def exit(self, actor_id):
        incarnation = self.state.actors[actor_id].incarnation
        self.tell(
            self.node_of(actor_id), m.WorkerGone(actor_id, incarnation, {"message": "exited", "signal": 9})
        )

    def cause(self, actor_id):
        return self.state.tombstones[actor_id]["death"]["message"]

    def why_waiting(self):
        return {
            entry["id"]: entry["reason"] for entry in self.answer(self.ask(m.Inspect(False))).value["waiting"]
        }
