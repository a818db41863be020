"""`tune.run`: the caller's side of a sweep. It starts the controller and follows its journal."""

import asyncio
import contextlib
import dataclasses
import os
import re
import time
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from typing import Any

from actorrt.actors.failures import unpack_exception
from actorrt.actors.lifecycle import ensure_session
from actorrt.actors.serialization import dumps
from actorrt.actors.spawning import kill, options
from actorrt.actors.tasks import prewarm
from actorrt.errors import ActorrtError
from actorrt.gang.program import pack_program, shared
from actorrt.gang.rank import run_rank
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import Mode
from actorrt.storage.run_folder import run_path
from actorrt.tune import arguments
from actorrt.tune.callbacks import Callbacks
from actorrt.tune.controller import News, Spec, SweepController
from actorrt.tune.core import Plan
from actorrt.tune.ledger import Ledger
from actorrt.tune.progress import Progress
from actorrt.tune.results import Results
from actorrt.tune.schedulers import FIFOScheduler
from actorrt.tune.search import BasicVariantGenerator
from actorrt.tune.settings import Resume
from actorrt.tune.space import Space
from actorrt.tune.stopping import Stop, StopRule
from actorrt.tune.summary import Summary

_CONTROLLER_RESTARTS_MAX = 50  # Bounded, since a scheduler that crashes its process would do so for ever.
_INTERRUPT_TIMEOUT_S = 5.0


async def run(
    trainable: Callable[..., Any],
    space: Mapping[str, Any],
    *,
    num_samples: int = 1,
    metric: str | None = None,
    mode: Mode | None = None,
    scheduler: FIFOScheduler | None = None,
    searcher: BasicVariantGenerator | None = None,
    data: Mapping[str, Any] | None = None,
    num_cpus: float | None = None,
    num_gpus: float = 0,
    resources: Mapping[str, float] | None = None,
    label_selector: Mapping[str, str] | None = None,
    stop: Stop | None = None,
    max_concurrent: int | None = None,
    max_failures: int = 0,
    trial_timeout: float | None = None,
    time_budget: float | None = None,
    checkpoints: CheckpointConfig | None = None,
    seed: int | None = None,
    name: str | None = None,
    storage: str | os.PathLike[str] | None = None,
    resume: Resume = "auto",
    callbacks: Iterable[object] | None = None,
    progress: bool = True,
) -> Results:
    """Call `trainable(config, **data)` for configurations drawn from `space`, each in a fresh process.

    A trial that fails does not fail the sweep: see `Results.errors`. Without `actorrt.init` this starts
    a local cluster and ends it afterwards. docs/sweeps.md describes every argument.
    """
    arguments.check_trainable(trainable, data)
    if max_concurrent is not None:
        max_concurrent = arguments.whole_number("max_concurrent", max_concurrent, 1)
    plan = Plan(
        space=Space(space),
        num_samples=arguments.whole_number("num_samples", num_samples, 1),
        searcher=arguments.searcher_or_default(searcher),
        scheduler=arguments.scheduler_or_default(scheduler),
        stop=StopRule(stop),
        max_concurrent=max_concurrent,
        max_failures=arguments.whole_number("max_failures", max_failures, -1),
        trial_timeout_s=arguments.seconds("trial_timeout", trial_timeout),
    )
    metric, mode = arguments.objective(metric, mode, scheduler)
    settings = {
        "created_by": os.urandom(8).hex(),
        "code": arguments.code_fingerprint(trainable),
        "space": plan.space.description,
        "parameters": plan.space.parameters,
        "metric": metric,
        "mode": mode,
        "seed": None if seed is None else arguments.whole_number("seed", seed),
        "checkpoints": dataclasses.asdict(arguments.retention(checkpoints, metric, mode)),
    }
    request = arguments.trial_options(num_cpus, num_gpus, resources, label_selector)
    time_budget = arguments.seconds("time_budget", time_budget)
    hooks = Callbacks(callbacks)
    program = pack_program(trainable, "the trainable")
    packed_plan = dumps(plan, what="the space, scheduler or stop rule")
    path = _choose_path(storage, name, resume, program.name)

    async with ensure_session() as session, shared(program, data) as program:
        prewarm(request, program.kind, [*program.preload, run_rank.__module__])
        spec = Spec(path, settings, resume, packed_plan, program, request, time_budget)
        async with _controller(spec, session.head_node_id) as controller:
            return await _follow(controller, spec, plan, hooks, progress)


def _choose_path(storage: str | os.PathLike[str] | None, name: str | None, resume: str, function: str) -> str:
    if resume not in ("auto", "never", "must"):
        raise ValueError(f"resume must be 'auto', 'never' or 'must', not {resume!r}.")
    if name is None:
        if resume == "must":
            raise ValueError("resume='must' needs the `name` of the sweep to resume.")
        stem = re.sub(r"\W", "", function)[:40] or "sweep"
        name = f"{stem}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(3).hex()}"
    return run_path(storage, name)


@contextlib.asynccontextmanager
async def _controller(spec: Spec, head_node_id: str) -> AsyncIterator[Any]:
    controller = await options(
        label_selector={"actorrt.io/node-id": head_node_id},
        max_restarts=_CONTROLLER_RESTARTS_MAX,
        max_retries=_CONTROLLER_RESTARTS_MAX,
    ).spawn(SweepController, spec)
    try:
        yield controller
    except BaseException:
        with contextlib.suppress(ActorrtError, TimeoutError):  # The next resume tidies up in any case.
            await asyncio.wait_for(controller.interrupt(), _INTERRUPT_TIMEOUT_S)
        raise
    finally:
        with contextlib.suppress(ActorrtError):
            await kill(controller)


async def _follow(controller: Any, spec: Spec, plan: Plan, hooks: Callbacks, show: bool) -> Results:
    """Fold the journal into `Results` as it grows. Counting records makes a controller's restart unseen."""
    settings, earlier_count = await controller.describe()
    if settings["code"] != spec.settings["code"]:
        warnings.warn(
            f"The code of {spec.program.name} has changed since the sweep in {spec.run} began. "
            "Its finished trials are kept as they are.",
            stacklevel=3,
        )
    ledger = Ledger(spec.run, settings, plan.space)
    results = Results(ledger)
    read_count = 0
    summary = Summary(ledger, plan.space.parameters, plan.trial_count)
    with Progress(summary, arguments.describe_request(spec.options), visible=show) as progress:
        while True:
            news: News = await controller.follow(read_count)
            for record in news.records:
                read_count += 1
                trial, kind = ledger.apply(record), record[0]
                if trial is None:
                    continue
                if kind == "error" and trial._number in news.exceptions:
                    trial.error = unpack_exception(news.exceptions[trial._number])
                is_new = read_count > earlier_count
                progress.note(record, trial, is_new)
                if is_new and kind == "result":
                    await hooks.call("on_trial_result", trial, record[2])
                elif is_new and kind == "running":
                    await hooks.call("on_trial_start", trial)
                elif is_new and kind in ("terminated", "error"):
                    await hooks.call("on_trial_end", trial)
            if news.records and read_count > earlier_count:
                await hooks.call("on_step_end", results)
            if news.finished:
                return results
            progress.refresh()
