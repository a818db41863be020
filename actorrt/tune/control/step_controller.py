"""`TuneController`: a sweep's core in the caller's process, advanced one event at a time."""

import asyncio
import contextlib
import copy
import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from actorrt.actors.client import session
from actorrt.actors.client.lifecycle import ensure_session
from actorrt.actors.serialization.failures import unpack_exception
from actorrt.gang.bundles import BundlesArgument
from actorrt.gang.control.driver import GangDriver
from actorrt.gang.control.report_server import ReportServer
from actorrt.gang.control.starting import Launch
from actorrt.gang.program import Program, shared
from actorrt.runs import cancel_requests, source_copies
from actorrt.runs.arguments import choose_path, whole_number
from actorrt.runs.callbacks import Callbacks
from actorrt.runs.controller import record_halt
from actorrt.runs.records import RECORDS, Opened, Record, Row
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import Mode
from actorrt.tune import arguments
from actorrt.tune.control.admission import Budget, FixedResourceManager, PlacementGroupResourceManager
from actorrt.tune.control.core import SweepCore
from actorrt.tune.control.endings import raise_if_failed
from actorrt.tune.control.plan import Experiment, Plan
from actorrt.tune.control.trial_launch import TrialLauncher, node_totals
from actorrt.tune.errors import TuneError
from actorrt.tune.goal import Constraints
from actorrt.tune.kind import SWEEP
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.records import TrialFailed
from actorrt.tune.results import hook_of
from actorrt.tune.schedulers import FIFOScheduler
from actorrt.tune.search.searchers import Searcher
from actorrt.tune.search.space import Space
from actorrt.tune.stopping import Stop, StopRule
from actorrt.tune.trainable import resolve
from actorrt.tune.trial import Trial, arguments_of, state_of
from actorrt.tune.trial_files import write_all
from actorrt.tune.trial_state import trial_folder
from actorrt.wire.codec import encode

IDLE_STEP_S = 1.0
_CLOSED_EARLY = "Its controller was closed early."


class _Inbox:
    """Stands in for the core before the driver, and keeps each event for a later step."""

    def __init__(self, core: SweepCore) -> None:
        self.outbox, self.stalls = core.outbox, core.stalls
        self.events: deque[Callable[[], None]] = deque()
        self.arrived = asyncio.Event()
        self._core = core

    def on_tick(self) -> None:
        """Pass a tick on at once. It changes no trial, so it needs no step of its own."""
        self._core.on_tick()

    def __getattr__(self, name: str) -> Callable[..., None]:
        def keep(*args: Any) -> None:
            self.events.append(partial(getattr(self._core, name), *args))
            self.arrived.set()

        return keep


class _Host:
    """The cluster, the journal and the ranks of a controller, from its first step to its last."""

    def __init__(self, core: SweepCore, plan: Plan) -> None:
        self.run = core.ledger.run
        self.inbox = _Inbox(core)
        self.records: list[Record] = []
        self.error: Exception | None = None
        self.loop = asyncio.get_running_loop()
        self.exit_stack = contextlib.AsyncExitStack()
        self._core = core
        self._launcher = TrialLauncher(core.ledger, None, plan)
        self._shared: dict[int, Program] = {}  # By the id of the program as it was packed.

    async def open(self, settings: dict[str, Any]) -> None:
        async with contextlib.AsyncExitStack() as stack:
            if session.active is None:  # Left unfinished, it must not keep the caller's own session open.
                await stack.enter_async_context(ensure_session())
            self._core.algorithms.node_resources = await node_totals()
            self._report_server = stack.enter_context(contextlib.closing(ReportServer()))
            _, self._journal, _ = SWEEP.open(self.run, settings, "never")
            self._journal.append([encode(Opened(settings["created_by"], time.time()))])
            self.driver = self._report_server.driver = GangDriver(
                cast(SweepCore, self.inbox), self, self._journal, self._report_server.endpoint
            )
            stack.push_async_callback(self.driver.close)
            serving = cancel_requests.serve(self.run, settings["created_by"], self.inbox.cancel)
            stack.callback(asyncio.create_task(serving).cancel)
            self.exit_stack = stack.pop_all()

    async def share(self, program: Program) -> None:
        if id(program) not in self._shared:
            self._shared[id(program)] = await self.exit_stack.enter_async_context(shared(program, None))
            if program.sources:
                await source_copies.keep(self.run, program.sources)

    async def store_states(self) -> None:
        """Kill the ranks, and take events until storage has their last states."""
        if self._core.has_unstored_states:
            self.driver.send(self._core.kill_ranks, _CLOSED_EARLY)
            while self._core.has_unstored_states and not self.error:
                if self.inbox.events:
                    self.driver.send(self.inbox.events.popleft())
                else:
                    self.inbox.arrived.clear()
                    await self.inbox.arrived.wait()

    async def catch_up(self) -> None:
        await asyncio.sleep(0)
        self._report_server.read_all()

    def folder_of(self, key: int) -> str:
        return trial_folder(self._core.ledger.run, key)

    def prepare_launch(self, key: int) -> Launch:
        core = self._core
        experiment = core.algorithms.experiment_of(core.ledger.states[key])
        return self._launcher.prepare(key, self._shared[id(experiment.program)], experiment.distributed)

    def on_flushed(self, rows: list[Row]) -> None:
        self.records += map(RECORDS.decode, rows)

    def on_halted(self, error: Exception) -> None:
        if self.error is None:
            self.error = SWEEP.explain_halt(self.run, error)
            record_halt(self._core, self._journal, self.error)
        self.inbox.arrived.set()


class TuneController:
    """Runs a sweep one event at a time, in the caller's process.

    Add trials, then `await step()` until `is_finished()`. Trials change state only during a step. To leave
    early, use the controller with `async with`, which ends the running trials and stores their last states.
    `tune.load` can read the run, but the run cannot be resumed.

    Args:
        resource_manager: Decides when a trial may start. The default is `PlacementGroupResourceManager()`.
        scheduler: Stops or pauses trials early. By default every trial runs to its end.
        searcher: Chooses the parameters for `add_experiment`. The default is random and grid search.
        callbacks: Objects that are told of each event, as in `tune.run`.
        storage: The folder or S3 URL that holds runs, `$ACTORRT_HOME/runs` by default.
        max_pending_trials: The most trials that are queued to start. The default is
            `$ACTORRT_MAX_PENDING_TRIALS` if that is set, and otherwise 4, or 1 with Optuna.
        metric: The metric to optimise, or a list of several.
        mode: `"min"` or `"max"`, or a list with one for each metric.
        constraints: Inclusive bounds on metrics, such as `{"latency": (None, 5.0)}`.
        max_failures: How many times a failed trial is retried, or -1 for no limit.
        checkpoints: Which checkpoints to keep. By default, all are kept.
        seed: The seed of the search and of each trial's random generators.

    Example:
        ```python
        async with tune.TuneController() as controller:
            controller.add_experiment(lambda config: {"loss": config["x"]}, {"x": tune.uniform(0, 1)})
            while not controller.is_finished():
                await controller.step()
        print(controller.get_trials())
        ```
    """

    def __init__(
        self,
        *,
        resource_manager: FixedResourceManager | PlacementGroupResourceManager | None = None,
        scheduler: FIFOScheduler | None = None,
        searcher: Searcher | None = None,
        callbacks: Iterable[object] | None = None,
        storage: str | os.PathLike[str] | None = None,
        max_pending_trials: int | None = None,
        metric: str | Sequence[str] | None = None,
        mode: Mode | Sequence[Mode] | None = None,
        constraints: Constraints | None = None,
        max_failures: int = 0,
        checkpoints: CheckpointConfig | None = None,
        seed: int | None = None,
    ) -> None:
        if not isinstance(resource_manager, FixedResourceManager | PlacementGroupResourceManager | None):
            raise TypeError(
                f"resource_manager must be an object such as tune.FixedResourceManager(), "
                f"not {resource_manager!r}."
            )
        self._manager = resource_manager
        self._searcher = arguments.searcher_or_default(searcher)
        self._hooks = Callbacks(callbacks)
        self._plan = Plan(
            scheduler=arguments.scheduler_or_default(scheduler),
            max_failures=whole_number("max_failures", max_failures, -1),
            max_pending=arguments.pending_limit(max_pending_trials, self._searcher),
            always_group=not isinstance(resource_manager, FixedResourceManager),
        )
        self._settings = arguments.settings_of(
            self._plan, self._searcher, metric, mode, seed, checkpoints, constraints
        )
        if seed is None:
            self._settings["seed"] = int.from_bytes(os.urandom(4))
        ledger = SweepLedger(choose_path(storage, None, "never", "sweep"), self._settings)
        self._core = SweepCore(self._plan, ledger, time.time, is_stepped=True)
        self._hooks.bind(ledger.trials, hook_of)
        self._programs: dict[int, tuple[Any, Program]] = {}
        self._host: _Host | None = None
        self._closed = False

    def add_trial(self, trial: Trial) -> None:
        """Queue a `Trial` that you have created."""
        self._refuse_if_closed()
        if not isinstance(trial, Trial) or trial.id:
            raise ValueError(f"add_trial takes a new tune.Trial(trainable, ...), not {trial!r}.")
        trainable, stop_argument = arguments_of(trial)
        trainable, bundles, distributed = arguments.unpack_ranks(resolve(trainable), None, None, None)
        program, stop = self._program(trainable), StopRule(stop_argument)
        state_of(trial).resources = bundles if distributed else trial.resources
        self._core.add_trial(
            trial,
            Experiment(
                stop=stop, saves_on_request=program.saves_on_request, distributed=distributed, program=program
            ),
        )

    def add_experiment(
        self,
        trainable: Any,
        space: Mapping[str, Any] | None = None,
        *,
        num_samples: int = 1,
        resources: BundlesArgument = None,
        stop: Stop | None = None,
    ) -> None:
        """Add trials that are drawn from a search space. Each is created when there is room for it.

        The arguments have the same meaning as in `tune.run`.
        """
        self._refuse_if_closed()
        trainable, bundles, distributed = arguments.unpack_ranks(resolve(trainable), None, None, resources)
        self._searcher._check(tree := Space({} if space is None else space), self._core.ledger.goal)
        program = self._program(trainable)
        self._core.algorithms.add_source(
            Experiment(
                tree,
                arguments.sample_count(num_samples),
                copy.deepcopy(self._searcher),
                StopRule(stop),
                bundles,
                program.saves_on_request,
                distributed,
                program,
            )
        )

    def get_trials(self) -> Sequence[Trial]:
        """Return the trials that have been created so far."""
        return list(self._core.ledger.trials)

    def is_finished(self) -> bool:
        """Return whether there is nothing left to run."""
        return self._closed or not self._core.has_work()

    def live_resources(self) -> dict[str, float]:
        """Return the total resources that the running trials hold."""
        return self._core.algorithms.live_resources()

    async def step(self) -> None:
        """Start the trials that can start, or else handle one event. It waits at most a second for one.

        Raises:
            TuneError: The controller has already finished, or the sweep failed or was cancelled.
        """
        if self.is_finished():
            raise TuneError("This controller has finished, so there is no step to take. Check is_finished().")
        host = self._host or await self._open()
        if host.loop is not asyncio.get_running_loop():
            raise RuntimeError("A TuneController must take all of its steps on one event loop.")
        for _, program in list(self._programs.values()):
            await host.share(program)
        host.driver.send(self._core.admit)
        host.driver.flush()
        if not (host.records or host.inbox.events or host.error):
            host.inbox.arrived.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(IDLE_STEP_S):
                    await host.inbox.arrived.wait()
        else:
            await asyncio.sleep(0)
        if host.inbox.events and not host.records:
            host.driver.send(host.inbox.events.popleft())
            host.driver.flush()
        try:
            await self._tell_callbacks(host)
        finally:
            if host.error or not self._core.has_work():
                await self._close()
        if host.error:
            raise host.error
        if self._closed:
            raise_if_failed(self._core.ledger)
            if self._core.ledger.outcome == "cancelled":
                raise TuneError(f"The sweep in {host.run} was cancelled.")

    async def __aenter__(self) -> "TuneController":
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._close()

    def _refuse_if_closed(self) -> None:
        if self._closed:
            raise TuneError("This controller has finished. Make another for more trials.")

    def _program(self, trainable: Any) -> Program:
        trainable = arguments.checked_trainable(trainable, None)
        if id(trainable) not in self._programs:
            self._programs[id(trainable)] = trainable, arguments.program_of(trainable)
        return self._programs[id(trainable)][1]

    async def _open(self) -> _Host:
        host = _Host(self._core, self._plan)
        await host.open(self._settings)
        if isinstance(self._manager, FixedResourceManager):
            total = self._manager.total
            self._core.budget = Budget(self._core.algorithms.total_resources if total is None else total)
        self._host = host
        return host

    async def _tell_callbacks(self, host: _Host) -> None:
        records, host.records = host.records, []
        for record in records:
            if isinstance(record, TrialFailed) and (raised := self._core.attachments.pop(record.key, None)):
                self._core.ledger.states[record.key].error = unpack_exception(raised)
            await self._hooks.on_record(record)
        await self._hooks.on_step_end()

    async def _close(self) -> None:
        was_closed, self._closed = self._closed, True
        if self._host and not was_closed:
            try:
                await self._host.store_states()
            finally:  # A cancellation gives up the states, and still ends the run.
                if self._core.has_work():
                    self._host.driver.send(self._core.interrupt, _CLOSED_EARLY)
                elif self._core.ledger.end is None:
                    self._host.driver.send(self._core.conclude)
                await self._host.exit_stack.aclose()
            await asyncio.to_thread(write_all, self._core.ledger.run)
            await self._hooks.on_run_end()
