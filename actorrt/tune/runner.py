"""`tune.run`: the caller's side of a sweep. It starts the controller and follows its journal."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from actorrt.actors.client.one_shot import prewarm
from actorrt.actors.serialization.failures import unpack_exception
from actorrt.actors.state.sending import Packer
from actorrt.display.progress import Progress, resume_command
from actorrt.gang.bundles import BundlesArgument, GangRequest
from actorrt.gang.control.starting import preload_for
from actorrt.gang.topology import PREEMPTION_GRACE_S
from actorrt.resources.selectors import SelectorArgument
from actorrt.runs import upgrade
from actorrt.runs.arguments import choose_path, seconds, whole_number
from actorrt.runs.callbacks import Callbacks
from actorrt.runs.client import RunClient
from actorrt.runs.controller import RunSpec
from actorrt.runs.inputs import fingerprinting
from actorrt.runs.kinds import Resume
from actorrt.runs.records import Record
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.storage.metrics import Mode
from actorrt.storage.run_folder import run_path
from actorrt.tune import arguments
from actorrt.tune.control.controller import SweepController, SweepDetails
from actorrt.tune.control.endings import raise_if_failed
from actorrt.tune.control.plan import Plan
from actorrt.tune.control.trial_launch import node_totals
from actorrt.tune.goal import Constraints
from actorrt.tune.inputs import given_by
from actorrt.tune.kind import SWEEP
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.records import TrialFailed
from actorrt.tune.results import Results, hook_of
from actorrt.tune.schedulers import FIFOScheduler
from actorrt.tune.search.searchers import Searcher
from actorrt.tune.search.space import Space
from actorrt.tune.stopping import Stop, StopRule
from actorrt.tune.summary import SweepSummary
from actorrt.tune.trial_files import exporting

_NO_NEW_TRIAL = (
    "The space has changed, but all {} trials are from before that. Raise num_samples to search it."
)


async def run(
    trainable: Any,
    space: Mapping[str, Any],
    *,
    num_samples: int = 1,
    metric: str | Sequence[str] | None = None,
    mode: Mode | Sequence[Mode] | None = None,
    constraints: Constraints | None = None,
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
    """Run or resume a hyper-parameter sweep, and return its results.

    Each trial calls `trainable(config, **data)` in a fresh process. A trial that fails does not fail the
    sweep: its exception is in `Results.errors`. If `actorrt.init` has not been called, the sweep starts a
    private cluster and stops it at the end.

    Args:
        trainable: A function of a config, a `Trainable` subclass, a registered name, or the result of
            `train.distributed`. A function may report, yield or return its metrics, and may be `async`.
        space: A dict of constants and distributions, from which each trial's config is drawn.
        num_samples: The total number of trials, which a grid multiplies by its size. With -1, the sweep
            runs until `time_budget` is spent, `stop_all()` returns true, or you interrupt it.
        metric: The metric to optimise, or a list of several. If only `mode` is given, it is `"value"`.
        mode: `"min"` or `"max"`, or a list with one for each metric.
        constraints: Inclusive bounds that the best trial must meet, such as `{"latency": (None, 5.0)}`.
        scheduler: Stops or pauses trials early, as `ASHA` does. By default every trial runs to its end.
        searcher: Chooses each trial's parameters. The default is random and grid search.
        data: Keyword arguments for the trainable, which are stored once on each node. A trial may change
            its arrays without affecting other trials.
        num_cpus: The CPUs that each trial reserves, 1 by default. Unless you have set `OMP_NUM_THREADS`,
            it is set to this number, as are `MKL_NUM_THREADS` and `OPENBLAS_NUM_THREADS`.
        num_gpus: The GPUs that each trial reserves.
        resources: Other resources for each trial, or a list of bundles. The trial runs in the first
            bundle. Its own actors and sweeps take their resources from what is left of the bundles.
        label_selector: The labels of the nodes that trials may use.
        stop: When to stop a trial. `{metric: threshold}` stops it when any of these metrics is at or
            above its threshold. A function of `(trial, result)` stops it by returning true. A callable
            object may also have a `stop_all()` method, which is called after each result and ends the
            whole sweep by returning true. A resumed sweep replays all results to such an object.
        max_concurrent: The most trials that run at once. By default, as many run as fit.
        max_failures: How many times a failed trial is retried from its latest checkpoint, or -1 for no
            limit. A lost or drained node, a killed template and a restarted controller do not count.
        fail_fast: Whether to stop the sweep when a trial fails and has no retry left.
        trial_timeout: The most seconds for one attempt. The trial is then killed, ends as `ERROR` and is
            not retried.
        time_budget: The most seconds for this call. Running trials are then killed and end as
            `TERMINATED`. Queued and paused trials are left for a resume.
        checkpoints: Which checkpoints to keep. By default, all are kept.
        seed: The seed of the search. If you give one, it also seeds each trial's random generators.
            Otherwise a random seed is chosen and recorded in `run.json`.
        name: The run's name. Calling again with the same name resumes the run. The default is a new name.
        storage: The folder or S3 URL that holds runs, `$ACTORRT_HOME/runs` by default.
        resume: What to do if the run exists. `"auto"` resumes it, and refuses changed inputs. `"changed"`
            accepts them. `"restart"` renames the old run and starts again. `"never"` refuses an existing
            run. `"must"` is like `"auto"`, but refuses to start a new run.
        retry_errored: Whether a resume runs the failed trials again, from their latest checkpoints.
        callbacks: Objects with any of the methods `on_trial_start(trial)`, `on_trial_result(trial, result)`,
            `on_trial_end(trial)`, `on_step_end(trials)` and `on_run_end(trials)`. The first is called for
            each attempt, `on_step_end` after each batch of events, and the last however the call ends.
            They run in the caller and may be `async`. An exception in one stops the sweep.
        detached: Whether the sweep continues on the cluster after the caller exits. It needs a `name`.
        progress: Whether to show progress: a live table in a terminal or notebook, and otherwise a line
            on stderr every five seconds.

    Returns:
        The trials, including those of earlier calls that this one resumed.

    Raises:
        TuneError: The sweep was cancelled, cannot be resumed, or stopped after a failure. It stops if its
            first five trials all fail in the same way before they report. It also stops if no trial
            reports a metric that `stop`, `constraints`, `checkpoints` or `time_attr` names.
        Unschedulable: A trial needs more resources than the cluster can ever give it.

    Example:
        ```python
        def fit(config):
            return {"loss": (config["x"] - 1) ** 2}

        results = await tune.run(fit, {"x": tune.uniform(0, 2)}, num_samples=2, metric="loss", mode="min")
        print(results.best.config)
        ```
    """
    trainable = arguments.checked_trainable(trainable, data)
    trainable, bundles, distributed = arguments.unpack_ranks(trainable, num_cpus, num_gpus, resources)
    if max_concurrent is not None:
        max_concurrent = whole_number("max_concurrent", max_concurrent, 1)
    if detached and name is None:
        raise ValueError("A detached sweep needs a `name`, so that you can attach to it again.")
    searcher, space_tree = arguments.searcher_or_default(searcher), Space(space)
    if name is not None and resume != "restart":
        searcher = arguments.searcher_for_resume(searcher, space_tree, run_path(storage, name))
    plan = Plan(
        space=space_tree,
        num_samples=arguments.sample_count(num_samples),
        searcher=searcher,
        scheduler=arguments.scheduler_or_default(scheduler),
        stop=StopRule(stop),
        resources=bundles,
        distributed=distributed,
        saves_on_request=isinstance(trainable, type) or getattr(trainable, "_saves_on_request", False),
        can_save=getattr(trainable, "_can_save", True),
        max_concurrent=max_concurrent,
        max_failures=whole_number("max_failures", max_failures, -1),
        fail_fast=fail_fast,
        trial_timeout_s=seconds("trial_timeout", trial_timeout),
        max_pending=arguments.pending_limit(None, searcher),
    )
    settings = arguments.settings_of(plan, searcher, metric, mode, seed, checkpoints, constraints)
    request = GangRequest(plan.resources, label_selector, distributed=distributed)
    time_budget = seconds("time_budget", time_budget)
    hooks = Callbacks(callbacks)
    packer = Packer()
    packed_plan, _ = packer.dumps(plan, "the space, scheduler or stop rule")

    async with RunClient(SweepController, hooks, detached=detached) as client:
        prewarm(request.options)
        program = arguments.program_of(trainable, data, packer)  # While both templates import.
        path = choose_path(storage, name, resume, program.name)
        prewarm(request.options, program.kind, preload_for(program, distributed))
        details = SweepDetails(packed_plan, label_selector, time_budget, retry_errored, await node_totals())
        inputs = fingerprinting.take(program.sources, trainable, given_by(space_tree, stop), data)
        grace_s = distributed.grace_s if distributed else PREEMPTION_GRACE_S
        if command := resume_command.get():
            settings["resume_command"] = {"run": path, **command._asdict()}
        spec = RunSpec(path, {**settings, "has_inputs": True}, resume, program, details, grace_s, inputs)
        async with exporting(path) as exporter, client.host(spec, data):
            upgrade.warn_if_code_changed(path, client.settings, trainable)
            ledger = SweepLedger(path, client.settings, plan.space, plan.resources, inputs)
            hooks.bind(results := Results(ledger), hook_of)

            def on_record(record: Record, is_new: bool) -> None:
                if trial := ledger.trial_in(record):
                    if type(record) is TrialFailed and (raised := client.attachments.pop(record.key, None)):
                        trial.error = unpack_exception(raised)
                    exporter.note(trial)

            summary = SweepSummary(SWEEP, ledger, parameters=space_tree.parameters)
            with Progress(summary, visible=progress, detached=detached) as display:
                end = await client.follow(ledger, display, on_record)
                exporter.closing.set()  # So that it writes while the controller exits.
                client.raise_if_stopped(end)
                raise_if_failed(ledger)
    is_untried = bool(ledger.states) and ledger.states[-1].matched_draws is not None
    if is_untried and ledger.planned == len(ledger.states) and not space_tree.grids:
        print(_NO_NEW_TRIAL.format(len(ledger.states)), file=sys.stderr)
    return results
