"""`tune.run`: the caller's side of a sweep. It starts the controller and follows its journal."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from actorrt.actors.client.lifecycle import ensure_session
from actorrt.actors.client.tasks import prewarm
from actorrt.actors.serialization.failures import unpack_exception
from actorrt.actors.state.sending import Packer
from actorrt.gang.bundles import BundlesArgument, GangRequest
from actorrt.gang.control.starting import preload_for
from actorrt.resources.selectors import SelectorArgument
from actorrt.runs.arguments import choose_path, seconds, whole_number
from actorrt.runs.callbacks import Callbacks
from actorrt.runs.controller import Spec
from actorrt.runs.hosting import follow, hosted
from actorrt.runs.inputs import fingerprinting
from actorrt.runs.opening import Resume, announce_replacement
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import Mode
from actorrt.tune import arguments
from actorrt.tune.controller import Details, SweepController
from actorrt.tune.exports import exporting
from actorrt.tune.hosting import node_totals
from actorrt.tune.inputs import given_by
from actorrt.tune.ledger import Ledger
from actorrt.tune.plan import Plan
from actorrt.tune.progress import Progress
from actorrt.tune.results import Results
from actorrt.tune.schedulers import FIFOScheduler
from actorrt.tune.search.searchers import Searcher
from actorrt.tune.search.space import Space
from actorrt.tune.settings import SWEEP
from actorrt.tune.stopping import Stop, StopRule
from actorrt.tune.summary import Summary
from actorrt.tune.trial import ENDED, Trial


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
    trainable, bundles, distributed = arguments.unpack_ranks(trainable, num_cpus, num_gpus, resources)
    if max_concurrent is not None:
        max_concurrent = whole_number("max_concurrent", max_concurrent, 1)
    if detached and name is None:
        raise ValueError("A detached sweep needs a `name`, by which to attach to it again.")
    searcher = arguments.searcher_or_default(searcher)
    plan = Plan(
        space=(space_tree := Space(space)),
        num_samples=whole_number("num_samples", num_samples, 1),
        searcher=searcher,
        scheduler=arguments.scheduler_or_default(scheduler),
        stop=StopRule(stop),
        resources=bundles,
        distributed=distributed,
        saves_on_request=isinstance(trainable, type) or getattr(trainable, "_saves_on_request", False),
        max_concurrent=max_concurrent,
        max_failures=whole_number("max_failures", max_failures, -1),
        fail_fast=fail_fast,
        trial_timeout_s=seconds("trial_timeout", trial_timeout),
        max_pending=arguments.pending_limit(None, searcher),
    )
    settings = arguments.settings_of(plan, searcher, trainable, metric, mode, seed, checkpoints)
    request = GangRequest(plan.resources, label_selector, distributed=distributed)
    time_budget = seconds("time_budget", time_budget)
    hooks = Callbacks(callbacks)
    packer = Packer()
    packed_plan, _ = packer.dumps(plan, "the space, scheduler or stop rule")
    program = arguments.program_of(trainable, data, packer)
    path = choose_path(storage, name, resume, program.name)

    async with hooks, ensure_session():
        prewarm(request.options, program.kind, preload_for(program, distributed))
        details = Details(packed_plan, label_selector, time_budget, retry_errored, await node_totals())
        inputs = fingerprinting.take(program.sources, trainable, given_by(space_tree, stop), data)
        spec = Spec(path, {**settings, "has_inputs": True}, resume, program, details, inputs=inputs)
        async with exporting(path) as export, hosted(SweepController, spec, data, detached) as controller:
            return await _follow(controller, spec, plan, hooks, export, progress, detached)


async def _follow(
    controller: Any,
    spec: Spec,
    plan: Plan,
    hooks: Callbacks,
    export: Callable[[Trial], None],
    show: bool,
    detached: bool,
) -> Results:
    """Fold the journal into `Results` as it grows."""
    assert plan.space is not None
    settings, earlier_count = await controller.describe(spec.settings["created_by"])
    announce_replacement(spec.run, settings, spec.settings)
    if not settings.get("has_inputs") and settings.get("code") != spec.settings["code"]:
        warnings.warn(
            f"The code of {spec.program.name} has changed since the sweep in {spec.run} began. "
            "Its finished trials are kept as they are.",
            stacklevel=3,
        )
    ledger = Ledger(spec.run, settings, plan.space, plan.resources, spec.inputs)
    results = Results(ledger)
    read_count = 0
    summary = Summary(ledger, plan.space.parameters, plan.trial_count)
    with Progress(
        summary, arguments.describe_bundles(plan.resources), visible=show, detached=detached
    ) as progress:
        async for news in follow(controller, SWEEP, spec.run, partial(_has_ended, ledger, plan.trial_count)):
            for record in news.records:
                read_count += 1
                trial, kind = ledger.apply(record), record[0]
                if trial is None:
                    continue
                if kind == "error" and trial._number in news.attachments:
                    trial.error = unpack_exception(news.attachments[trial._number])
                export(trial)
                is_new = read_count > earlier_count
                progress.note(record, trial, is_new)
                if is_new:
                    await hooks.on_record(record, trial)
            if news.records and read_count > earlier_count:
                await hooks.on_step_end(results)
            if not news.finished:
                progress.refresh()
    return results


def _has_ended(ledger: Ledger, trial_count: int) -> bool:
    return sum(trial.status in ENDED for trial in ledger.trials) == len(ledger.trials) >= trial_count
