"""The actor that runs a sweep on the head node. If it dies, it is restarted from the journal."""

import asyncio
import os
import time
from typing import NamedTuple

from actorrt.actors.serialization import loads
from actorrt.actors.spawning import Options
from actorrt.gang.driver import GangDriver, Launch
from actorrt.gang.program import Program
from actorrt.tune.configs import config_json
from actorrt.tune.core import Plan, SweepCore
from actorrt.tune.errors import TuneError
from actorrt.tune.ledger import Ledger, Record
from actorrt.tune.settings import Resume, Settings, open_run
from actorrt.tune.trial import trial_folder

_NEWS_INTERVAL_S = 0.05  # The caller is woken this often at most, however fast results come.
_SILENCE_MAX_S = 1.0
_NEWS_RECORDS_MAX = 20_000


class Spec(NamedTuple):
    """All that a controller needs. A restarted one is given the same."""

    run: str
    settings: Settings
    resume: Resume
    packed_plan: bytes
    program: Program
    options: Options
    time_budget_s: float | None


class News(NamedTuple):
    records: list[Record]
    exceptions: dict[int, bytes]
    finished: bool


class SweepController:
    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        plan: Plan = loads(spec.packed_plan)
        self._settings, self._journal, records = open_run(spec.run, spec.settings, spec.resume)
        self._core = SweepCore(plan, Ledger(spec.run, self._settings, plan.space))
        self._core.replay(records)
        call = ["open", spec.settings["created_by"]]
        self._earlier_count = next(
            (i for i, record in enumerate(records) if record[:2] == call), len(records)
        )
        if self._earlier_count == len(records):
            records.append([*call, time.time()])
            self._journal.append(records[-1:])
        self._opened_s: float = records[self._earlier_count][2]
        self._unread = records  # Kept until the caller asks for later ones.
        self._read_count = 0
        self._driver: GangDriver | None = None
        self._error: Exception | None = None
        self._over = asyncio.Event()

    def describe(self) -> tuple[Settings, int]:
        """The settings in force, and how many records were written by earlier calls to `tune.run`."""
        return self._settings, self._earlier_count

    async def follow(self, read_count: int) -> News:
        """Keep the sweep going, and return the journal's records from number `read_count` on."""
        driver = self._driver or self._start()
        del self._unread[: read_count - self._read_count]
        self._read_count = read_count
        await self._wait_for_news()
        if self._over.is_set():
            await driver.finish()
        records = self._unread[:_NEWS_RECORDS_MAX]
        if self._error is not None and not records:
            raise self._error
        exceptions = self._core.exceptions
        failed = [record[1] for record in records if record[0] == "error"] if exceptions else []
        finished = self._over.is_set() and self._error is None and len(records) == len(self._unread)
        return News(records, {key: exceptions.pop(key) for key in failed if key in exceptions}, finished)

    def report(self, key: int, generation: int, rank: int, payload: bytes) -> None:
        if self._driver is not None:  # Otherwise it comes from a rank of the controller before this one.
            self._driver.report(key, generation, rank, payload)

    async def report_and_wait(self, key: int, generation: int, rank: int, payload: bytes) -> int:
        return await (self._driver or self._start()).report_and_wait(key, generation, rank, payload)

    async def interrupt(self) -> None:
        """Leave the run ready to be resumed. The caller kills this actor next."""
        if self._driver is not None:
            self._driver.send(self._core.interrupt)
            await self._driver.finish()

    def barrier(self) -> None:
        pass

    def folder_of(self, key: int) -> str:
        return trial_folder(self._spec.run, key)

    def prepare_launch(self, key: int) -> Launch:
        trial, folder = self._core.ledger.trials[key], self.folder_of(key)
        try:
            os.mkdir(folder)
        except OSError:
            os.makedirs(folder, exist_ok=True)
        with open(f"{folder}/params.json", "wb", buffering=0) as file:
            file.write(config_json(trial.config).encode())
        return Launch(f"trial {trial.id}", trial.config, {"trial_id": trial.id, "trial_dir": folder})

    def on_flushed(self, records: list[Record]) -> None:
        self._unread += records
        if self._core.is_finished():
            self._over.set()

    def on_halted(self, error: Exception) -> None:
        if isinstance(error, OSError):
            error = TuneError(
                f"Cannot write to {self._spec.run}: {error}. Fix that, then run the sweep again with this "
                "folder's name and storage to resume it."
            )
        self._error = self._error or error
        self._over.set()

    def _start(self) -> GangDriver:
        spec, core = self._spec, self._core
        driver = self._driver = GangDriver(core, self, self._journal, spec.program, spec.options)
        driver.send(core.start)
        if spec.time_budget_s is not None:
            left_s = max(0.0, self._opened_s + spec.time_budget_s - time.time())
            asyncio.get_running_loop().call_later(left_s, driver.send, core.on_time_budget_spent)
        return driver

    async def _wait_for_news(self) -> None:
        if len(self._unread) >= _NEWS_RECORDS_MAX:
            return
        for _ in range(int(_SILENCE_MAX_S / _NEWS_INTERVAL_S)):
            try:
                async with asyncio.timeout(_NEWS_INTERVAL_S):
                    await self._over.wait()
                return
            except TimeoutError:
                if self._unread:
                    return
