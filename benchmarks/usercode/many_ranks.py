"""A training run's real core, driver and journal in an actor, and its ranks as connections of one other."""

import time
from typing import Any

from actorrt.elastic.core import ElasticCore
from actorrt.elastic.ledger import ElasticLedger, group_folder
from actorrt.elastic.policies import ElasticPlan
from actorrt.gang.control.driver import GangDriver
from actorrt.gang.control.starting import Launch
from actorrt.gang.messages import NO_WAIT, pack_report
from actorrt.gang.rpc import Endpoint, SyncConnection, own_endpoint
from actorrt.gang.topology import DistributedConfig, Slot
from actorrt.runs.records import VERSION
from actorrt.storage.journal import Journal

_RANKS_PER_NODE = 8


def _report(step: int, rank: int) -> bytes:
    return pack_report({"loss": 1 / (step + rank), "accuracy": 0.5}, step, float(step), None, NO_WAIT)


class Controller:
    def __init__(self, run: str, ranks: int) -> None:
        self.run, self._ranks = run, ranks
        self._results: list[Any] = []
        plan = ElasticPlan(distributed=DistributedConfig(), least=ranks, most=ranks)
        core = ElasticCore(plan, ElasticLedger(run, {"checkpoints": {}}), time.time)
        core.start(b"")
        core.on_all_slots([Slot(rank, f"{rank // _RANKS_PER_NODE}", "", []) for rank in range(ranks)], None)
        for rank in range(ranks):
            core.on_question(0, 0, rank, rank, ["meet", None], time.time())
        core.outbox.take()  # With the order to start a process for each rank.
        journal, _ = Journal.open(run, kind="training run", version=VERSION)
        self._driver = GangDriver(core, self, journal, own_endpoint())
        self._driver.keep_time()

    def endpoint(self) -> Endpoint:
        return own_endpoint()

    def report(self, key: int, generation: int, rank: int, payload: bytes) -> None:
        self._driver.report(key, generation, rank, payload)

    def play_round(self, step: int) -> float:
        """The CPU time of a round whose reports have been read from their sockets already."""
        payloads = [_report(step, rank) for rank in range(self._ranks)]
        started_s = time.process_time()
        for rank, payload in enumerate(payloads):
            self.report(0, 0, rank, payload)
        self._driver.flush()
        return time.process_time() - started_s

    def cpu_s(self) -> float:
        self._driver.flush()
        return time.process_time()

    def journaled_steps(self) -> list[int]:
        return [result["step"] for result in self._results]

    async def catch_up(self) -> None:
        raise AssertionError("no rank ends")

    def prepare_launch(self, key: int) -> Launch:
        raise AssertionError("no rank starts")

    def folder_of(self, key: int) -> str:
        return group_folder(self.run, key)

    def on_flushed(self, records: list[list[Any]]) -> None:
        self._results += [record[2] for record in records if record[0] == "Reported"]

    def on_halted(self, error: Exception) -> None:
        raise error


class Ranks:
    def __init__(self, endpoint: Endpoint, ranks: int) -> None:
        self._lines = [SyncConnection(endpoint) for _ in range(ranks)]

    def play_round(self, step: int) -> None:
        for rank, line in enumerate(self._lines):
            line.send("report", 0, 0, rank, _report(step, rank))
        for line in self._lines:
            line.drain()
