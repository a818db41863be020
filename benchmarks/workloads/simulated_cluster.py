"""The real head core and journal, with nodes and a client that exist only as the messages they send."""

import gc
import itertools
import tempfile
import time
from collections.abc import Sequence
from typing import Any, Self

import actorrt
from actorrt.head import records
from actorrt.head.core import TICK_S, HeadCore
from actorrt.head.garbage import GarbageCollector
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.quantities import UNIT
from actorrt.storage.journal.local_journal import LocalJournal
from actorrt.wire import messages as m
from actorrt.wire.codec import Message, encode
from actorrt.wire.frames import pack, unpack
from actorrt.wire.schemas import Need

JOB = "job"
ZONES = 8
CPUS, GPUS, MEMORY_BYTES = 20, 5, 1 << 38
_PROFILE, _PAYLOAD = bytes(2000), bytes(200)  # An environment, and a pickled class with its arguments.
_USAGE = pack({"cpu": 1.0, "cpu_total": CPUS, "memory": 1 << 30, "memory_total": MEMORY_BYTES, "gpus": []})


def need_of(**options: Any) -> Need:
    return actorrt.options(**options)._of_worker._need


def node_id_of(number: int) -> str:
    return f"{number:016x}"


class SimulatedCluster:
    """`head_s` is the CPU time of all that the head's process does with a message, but for its sockets.

    That is unpacking it, the core, writing the records and packing the answers, for one message at a time.
    `longest_s` is the most of it in one piece, during which a real head reads no socket.
    """

    def __init__(self) -> None:
        self.head_s = self.longest_s = 0.0
        self.placements = 0
        self.running: list[str] = []
        self.actors_listed = 0
        self._now_s = 0.0
        self._numbers = itertools.count()
        self._folder = tempfile.TemporaryDirectory()
        self.journal, _ = LocalJournal.open(
            self._folder.name, kind=records.JOURNAL_KIND, version=records.JOURNAL_VERSION
        )
        self.core = HeadCore([], self._now_s)
        self._garbage = GarbageCollector(self.core.state)
        self.tell(JOB, m.Hello(m.VERSIONS, JOB, JOB, False))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        gc.unfreeze()
        self.journal.close()
        self._folder.cleanup()

    def tell(self, peer: str, message: Message) -> None:
        packed = pack(encode(message))
        started_s = time.process_time()
        self.core.on_message(peer, m.decode(unpack(packed)), self._now_s)
        self._commit(started_s)

    def ask(self, question: Message) -> None:
        self.tell(JOB, m.Ask(next(self._numbers), encode(question)))
        while self.core.listings:
            started_s = time.process_time()
            self.core.listings.send_part()
            self._commit(started_s)

    def _commit(self, started_s: float) -> None:
        new_records, outgoing = self.core.take_effects()
        self.journal.append([encode(record) for record in new_records])
        for _, message in outgoing:
            pack(encode(message))
        took_s = time.process_time() - started_s
        self.head_s, self.longest_s = self.head_s + took_s, max(self.longest_s, took_s)
        for peer, message in outgoing:
            if isinstance(message, m.AnswerPart) and message.key == "actors":
                self.actors_listed += len(message.rows)
            elif isinstance(message, m.Answer) and isinstance(message.value, dict):
                self.actors_listed += len(message.value["actors"])
            elif isinstance(message, m.StartWorker):
                self.placements += 1
                self.running.append(message.actor_id)
                self.tell(peer, m.WorkerReady(message.actor_id, 0, "@" + "w" * 32, "10.0.0.1:40000", None))

    def join(self, number: int) -> None:
        node_id = node_id_of(number)
        spec: Any = {
            "id": node_id,
            "is_head": number == 0,
            "hostname": f"host-{number}",
            "pid": 1,
            "scope": node_id,
            "local_address": f"@actorrt-node-{node_id}",
            "address": "10.0.0.1:7411",
            "resources": {"CPU": CPUS * UNIT, "GPU": GPUS * UNIT, "memory": MEMORY_BYTES * UNIT},
            "devices": {"GPU": [str(index) for index in range(GPUS)]},
            "sources": {},
            "labels": {NODE_ID_LABEL: node_id, "zone": f"z{number % ZONES}"},
        }
        self.tell(node_id, m.Join(m.VERSIONS, spec, False, [], [], [], []))

    def spawn(self, need: Need) -> None:
        interface = {"label": "Probe", "methods": ["echo"], "streams": [], "coroutines": [], "max_retries": 0}
        spec: Any = {
            **dict.fromkeys(
                ["name", "max_concurrency", "log_path", "home_group", "package", "visible_gpus", "grace_s"]
            ),
            **dict.fromkeys(["detached", "is_task", "keeps_devices"], False),
            "interface": interface,
            "job": JOB,
            "max_restarts": 0,
            "need": need,
            "kind": "probe:Probe",
            "preload": [],
            "worker_env": {},
            "context": {},
        }
        self.ask(m.Spawn(f"{next(self._numbers):016x}", spec, _PROFILE, _PAYLOAD, False))

    def reserve(self, bundles: Sequence[dict[str, float]], strategy: str) -> str:
        group_id = f"{next(self._numbers):016x}"
        need = need_of() | {
            "bundles": [need_of(resources=it)["bundles"][0] for it in bundles],
            "strategy": strategy,
        }
        self.ask(m.Reserve(group_id, need))
        return group_id

    def end(self, position: int) -> None:
        """The actor at that position of `running` exits."""
        self.running[position], self.running[-1] = self.running[-1], self.running[position]
        actor = self.core.state.actors[self.running.pop()]
        self.tell(actor.place.node.id, m.WorkerGone(actor.id, 0, {"message": "exited with code 0"}))

    def pass_a_second(self) -> None:
        """With its ticks, and a heartbeat from every node."""
        for _ in range(round(1 / TICK_S)):
            self._now_s += TICK_S
            started_s = time.process_time()
            self._garbage.tick()
            self.core.tick(self._now_s)
            self._commit(started_s)
        for node_id in self.core.state.nodes:
            self.tell(node_id, m.Heartbeat(0, [], _USAGE))
