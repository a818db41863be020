"""`tune.run`: the caller's side of a sweep. It starts the controller and follows its journal."""

import asyncio
import contextlib
import os
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any

from actorrt.actors.failures import unpack_exception
from actorrt.actors.lifecycle import ensure_session
from actorrt.actors.serialization import dumps
from actorrt.actors.spawning import Options, get_actor, kill, options
from actorrt.actors.tasks import prewarm
from actorrt.errors import ActorDied, ActorrtError, ObjectLost
from actorrt.gang.program import ProgramHolder, shared
from actorrt.gang.rank import run_rank
from actorrt.gang.request import BundlesArgument, Request, trial_bundles
from actorrt.resources.labels import NODE_ID_LABEL
from actorrt.resources.selectors import SelectorArgument
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.journal import JournalError, read_journal
from actorrt.storage.metrics import Mode
from actorrt.storage.run_folder import journal_path
from actorrt.tune import arguments
from actorrt.tune.callbacks import Callbacks
from actorrt.tune.controller import News, Spec, SweepController
from actorrt.tune.errors import TuneError
from actorrt.tune.exports import exporting
from actorrt.tune.hosting import node_totals
from actorrt.tune.ledger import RECORDS_VERSION, RUN_KIND, Ledger
from actorrt.tune.plan import Plan
from actorrt.tune.progress import Progress
from actorrt.tune.results import Results
from actorrt.tune.schedulers import FIFOScheduler
from actorrt.tune.search import Searcher
from actorrt.tune.settings import Resume
from actorrt.tune.space import Space
from actorrt.tune.stopping import Stop, StopRule
from actorrt.tune.summary import Summary
from actorrt.tune.trial import ENDED, Trial

# Bounded, since a scheduler that crashes its process would do so for ever.
_RESTARTS = {"max_restarts": 50, "max_retries": 50}
_INTERRUPT_TIMEOUT_S = 5.0


async def run(
    trainable: Any,
    space: Mapping[str, Any],
    *,
    num_samples: int = 1,
    metric: str | None = None,
    mode: Mode | None = None,
    scheduler: FIFOScheduler | None = None,
    searcher: Searcher | None = None,
    data: Mapping[str, Any] | None = None,
    num_cpus: float | None = None,
    num_gpus: float = 0,
    resources: BundlesArgument = None,
    label_selector: SelectorArgument = None,
    stop: Stop | None = None,
    max_concurrent: int | None = None,
    max_failures: int = 0,
    fail_fast: bool = False,
    trial_timeout: float | None = None,
    time_budget: float | None = None,
    checkpoints: CheckpointConfig | None = None,
    seed: int | None = None,
    name: str | None = None,
    storage: str | os.PathLike[str] | None = None,
    resume: Resume = "auto",
    retry_errored: bool = False,
    callbacks: Iterable[object] | None = None,
    detached: bool = False,
    progress: bool = True,
) -> Results:
    """Call `trainable(config, **data)` for configurations drawn from `space`, each in a fresh process.

    A trial that fails does not fail the sweep: see `Results.errors`. Without `actorrt.init` this starts
    a local cluster and ends it afterwards. docs/sweeps.md describes every argument.
    """
    trainable = arguments.checked_trainable(trainable, data)
    if max_concurrent is not None:
        max_concurrent = arguments.whole_number("max_concurrent", max_concurrent, 1)
    if detached and name is None:
        raise ValueError("A detached sweep needs a `name`, by which to attach to it again.")
    searcher = arguments.searcher_or_default(searcher)
    plan = Plan(
        space=Space(space),
        num_samples=arguments.whole_number("num_samples", num_samples, 1),
        searcher=searcher,
        scheduler=arguments.scheduler_or_default(scheduler),
        stop=StopRule(stop),
        resources=trial_bundles(num_cpus, num_gpus, resources),
        saves_on_request=isinstance(trainable, type) or getattr(trainable, "_saves_on_request", False),
        max_concurrent=max_concurrent,
        max_failures=arguments.whole_number("max_failures", max_failures, -1),
        fail_fast=fail_fast,
        trial_timeout_s=arguments.seconds("trial_timeout", trial_timeout),
        max_pending=arguments.pending_limit(None, searcher),
    )
    settings = arguments.settings_of(plan, searcher, trainable, metric, mode, seed, checkpoints)
    request = Request(plan.resources, label_selector)
    time_budget = arguments.seconds("time_budget", time_budget)
    hooks = Callbacks(callbacks)
    program = arguments.program_of(trainable)
    packed_plan = dumps(plan, what="the space, scheduler or stop rule")
    path = arguments.choose_path(storage, name, resume, program.name)

    async with ensure_session() as session:
        prewarm(request.options, program.kind, [*program.preload, run_rank.__module__])
        spec = Spec(
            path,
            settings,
            resume,
            packed_plan,
            program,
            label_selector,
            time_budget,
            retry_errored,
            await node_totals(),
        )
        hosted = (_detached if detached else _owned)(spec, data, session.head_node_id)
        async with exporting(path) as export, hosted as controller:
            return await _follow(controller, spec, plan, hooks, export, progress, detached)


def _on_head_node(head_node_id: str, **more: Any) -> Options:
    return options(label_selector=[{NODE_ID_LABEL: head_node_id}, {}], **more)


@contextlib.asynccontextmanager
async def _owned(spec: Spec, data: Mapping[str, Any] | None, head_node_id: str) -> AsyncIterator[Any]:
    async with shared(spec.program, data) as program:
        controller = await _on_head_node(head_node_id, **_RESTARTS).spawn(
            SweepController, spec._replace(program=program)
        )
        try:
            yield controller
        except BaseException:
            with contextlib.suppress(ActorrtError, TimeoutError):  # The next resume tidies up in any case.
                await asyncio.wait_for(controller.interrupt(), _INTERRUPT_TIMEOUT_S)
            raise
        finally:
            with contextlib.suppress(ActorrtError):
                await kill(controller)


@contextlib.asynccontextmanager
async def _detached(spec: Spec, data: Mapping[str, Any] | None, head_node_id: str) -> AsyncIterator[Any]:
    """Attach to the run's controller if it lives, or start it and a holder for what its trials read."""
    name = f"sweep {spec.run}"
    attached = False
    with contextlib.suppress(ValueError, ActorDied):
        controller = await get_actor(name)
        if not (attached := await controller.attach(spec.settings, spec.resume)):
            await kill(controller)
    if attached:
        yield controller
        return
    holder = await _on_head_node(head_node_id, detached=True).spawn(ProgramHolder)
    try:
        spec = spec._replace(program=await holder.hold(spec.program, data), holder=holder)
        controller = await _on_head_node(head_node_id, name=name, detached=True, **_RESTARTS).spawn(
            SweepController, spec
        )
    except BaseException:
        await kill(holder)
        raise
    yield controller


async def _follow(
    controller: Any,
    spec: Spec,
    plan: Plan,
    hooks: Callbacks,
    export: Callable[[Trial], None],
    show: bool,
    detached: bool,
) -> Results:
    """Fold the journal into `Results` as it grows. Counting records makes a controller's restart unseen."""
    assert plan.space is not None
    settings, earlier_count = await controller.describe(spec.settings["created_by"])
    if settings["code"] != spec.settings["code"]:
        warnings.warn(
            f"The code of {spec.program.name} has changed since the sweep in {spec.run} began. "
            "Its finished trials are kept as they are.",
            stacklevel=3,
        )
    ledger = Ledger(spec.run, settings, plan.space, plan.resources)
    results = Results(ledger)
    read_count = 0
    summary = Summary(ledger, plan.space.parameters, plan.trial_count)
    with Progress(
        summary, arguments.describe_bundles(plan.resources), visible=show, detached=detached
    ) as progress:
        while True:
            try:
                news: News = await controller.follow(read_count)
            except (ActorDied, ObjectLost) as error:
                news = _last_news(spec, ledger, read_count, plan.trial_count, error)
            for record in news.records:
                read_count += 1
                trial, kind = ledger.apply(record), record[0]
                if trial is None:
                    continue
                if kind == "error" and trial._number in news.exceptions:
                    trial.error = unpack_exception(news.exceptions[trial._number])
                export(trial)
                is_new = read_count > earlier_count
                progress.note(record, trial, is_new)
                if is_new:
                    await hooks.on_record(record, trial)
            if news.records and read_count > earlier_count:
                await hooks.call("on_step_end", results)
            if news.finished:
                return results
            progress.refresh()


def _last_news(spec: Spec, ledger: Ledger, read_count: int, trial_count: int, error: Exception) -> News:
    """The controller is gone. A detached one does not wait long for its caller, so it may have finished."""
    with contextlib.suppress(JournalError, OSError):
        if records := read_journal(journal_path(spec.run), kind=RUN_KIND, version=RECORDS_VERSION)[
            read_count:
        ]:
            return News(records, {}, False)
    ended = sum(trial.status in ENDED for trial in ledger.trials)
    if ended == len(ledger.trials) >= trial_count:
        return News([], {}, True)
    raise TuneError(
        f"The sweep in {spec.run} was cut off. Run it again with that name and storage to resume it. {error}"
    ) from error
