"""Puts the fake clock, network and disk under the product's modules, which have no hooks for that."""

import asyncio
import contextlib
import functools
import itertools
import math
import pickle
import sys
from random import Random
from types import SimpleNamespace

import pytest

from actorrt._util import linux
from actorrt.actors import worker_state
from actorrt.actors.client import runtime_env, session
from actorrt.actors.serialization import pickling
from actorrt.actors.state import sending
from actorrt.elastic import quorum
from actorrt.engines.autoscaling import autoscaler
from actorrt.gang.control import disk as gang_disk
from actorrt.gang.control import node_memory  # noqa: F401 (the driver imports it late)
from actorrt.head import listings, server
from actorrt.node.protocol import Ready
from actorrt.runs import controller
from actorrt.storage.journal import draft
from actorrt.storage.journal.local_journal import LocalJournal
from actorrt.tasks import core as task_core
from actorrt.tasks import leased_worker, submitting
from actorrt.wire import client, references
from tests.simulation import values
from tests.simulation.engine import Engine
from tests.simulation.tasks import PolledConnection

_INSIDE = (
    "_util.descriptors",
    "wire.schemas",
    "storage.",
    "runs.",
    "elastic.",
    "gang.",
    "tune.",
    "jobs.controller",
    "launch.controller",
    "launch.messages",
    "head.",
    "tasks.pool",
    "tasks.tally",
    "tasks.leased_worker",
    "actors.client.session",
    "engines.autoscaling.autoscaler",
)
_COMPACT_BYTES_MIN = 16 << 10
_EXCHANGE_S_MAX = 2.0


@functools.cache
def _modules():
    prefixes = tuple(f"actorrt.{name}" for name in _INSIDE)
    return [module for name, module in sys.modules.items() if name.startswith(prefixes)]


@contextlib.contextmanager
def installed(world):
    clock, append = world.clock, LocalJournal.append
    fakes = world.disk.modules()
    fakes["os"].kill = lambda own_pid, number: clock.running.worker.signal_itself(number)
    fakes["time"] = SimpleNamespace(
        time=lambda: clock.now_s, monotonic=lambda: clock.now_s, process_time=lambda: 0.0
    )

    def pack_payload(value, *_, **__):
        """A key for the pickle, whose own bytes differ from one interpreter to the next."""
        world.payloads[key := b"%d" % len(world.payloads)] = pickle.dumps(value)
        world.witness.on_submitted(*value[:2])
        return key, []

    def pack_actor(call, *_, holds, **__):
        holds += [it.hold for it in call[1] if isinstance(it, values.Argument)]
        return pack_payload(call)

    def witnessed_append(journal, records):
        append(journal, records)
        world.witness.on_appended(journal.folder, records)

    async def catch_up(self):
        await asyncio.sleep(0.001)

    with pytest.MonkeyPatch.context() as patch:
        for module in _modules():
            for name in fakes.keys() & vars(module).keys():
                if getattr(module, name) is sys.modules[name]:
                    patch.setattr(module, name, fakes[name])
            if module.__name__.startswith("actorrt.storage."):
                patch.setattr(module, "open", world.disk.open_stream, raising=False)
        patch.setattr(client, "dial", world.network.dial)
        patch.setattr(leased_worker, "dial", functools.partial(PolledConnection, world.network))
        patch.setattr(submitting, "_ids", itertools.count(1))
        patch.setattr(task_core, "IDLE_S_MAX", math.inf)  # So that only giving way frees an idle worker.
        patch.setattr(session.Session, "loop", property(lambda _: clock.running))
        patch.setattr(session.Session, "wait_reporter", lambda _: SimpleNamespace(creations={}))
        patch.setattr(session.logger, "disabled", True)
        patch.setattr(pickling, "dumps_with_imports", pack_payload)
        patch.setattr(sending, "pack_actor", pack_actor)
        patch.setattr(references, "io_thread", values)
        patch.setattr(runtime_env, "capture", lambda overrides: (b"", {}))
        patch.setattr(worker_state, "ready", Ready("address", None))
        patch.setattr(worker_state, "count_run_events", None)
        patch.setattr(worker_state, "on_sigterm", None)
        patch.setattr(linux, "yield_on_waking", lambda: None)
        patch.setattr(linux, "local_socket_scope", lambda: "")
        patch.setattr(gang_disk, "ThreadPoolExecutor", lambda *_, **__: None)
        patch.setattr(controller.RunController, "catch_up", catch_up)
        patch.setattr(controller, "context", lambda: clock.running.worker.context())
        patch.setattr(quorum, "EXCHANGE_S_MAX", _EXCHANGE_S_MAX)
        patch.setattr(server, "COMPACT_BYTES_MIN", _COMPACT_BYTES_MIN)
        patch.setattr(draft, "PIECE_BYTES", _COMPACT_BYTES_MIN // 8)
        patch.setattr(listings, "PART_ROWS_MAX", 2)
        patch.setattr(autoscaler, "engine_class", lambda name: functools.partial(Engine, world))
        patch.setattr(autoscaler, "Random", lambda: Random(clock.rng.random()))
        patch.setattr(LocalJournal, "append", witnessed_append)
        hooks = sys.get_asyncgen_hooks()
        sys.set_asyncgen_hooks(None, lambda generator: None)  # A killed process runs no `finally`.
        try:
            yield
        finally:
            sys.set_asyncgen_hooks(*hooks)
            for process in list(clock.processes.values()):
                process.is_alive = False
            for process in clock.everyone:
                process.unwind()
            clock.switch_to(None)
