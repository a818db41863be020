"""`train.run`."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from actorrt.elastic.controller import ElasticDetails
from actorrt.elastic.policies import NODE_WAIT_S, ElasticPlan
from actorrt.gang.program import pack_program
from actorrt.gang.topology import PREEMPTION_GRACE_S
from actorrt.resources.selectors import SelectorArgument
from actorrt.runs.arguments import (
    check_call,
    check_lasts,
    choose_path,
    duration,
    new_settings,
    whole_number,
)
from actorrt.runs.callbacks import Callbacks
from actorrt.runs.configs import pack_config, to_plain
from actorrt.runs.controller import RunSpec
from actorrt.runs.inputs import fingerprinting
from actorrt.runs.inputs.parts import shorten
from actorrt.runs.kinds import Resume
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.train import arguments
from actorrt.train.client import run_to_end
from actorrt.train.controller import TrainController
from actorrt.train.result import Result


async def run(
    fn: Callable[..., Any],
    config: Mapping[str, Any] | None = None,
    *,
    num_workers: int | tuple[int, int],
    replica_groups: int = 1,
    min_replica_groups: int = 1,
    num_cpus: float | None = None,
    num_gpus: float = 0,
    resources: Mapping[str, float] | None = None,
    label_selector: SelectorArgument = None,
    strategy: str = "PACK",
    backend: str | None = None,
    data: Mapping[str, Any] | None = None,
    max_failures: int = 0,
    progress_timeout: arguments.ProgressTimeout = None,
    preemption_grace: float = PREEMPTION_GRACE_S,
    node_wait: float = NODE_WAIT_S,
    checkpoints: CheckpointConfig | None = None,
    name: str | None = None,
    storage: str | os.PathLike[str] | None = None,
    resume: Resume = "auto",
    callbacks: Iterable[object] | None = None,
    detached: bool = False,
    progress: bool = True,
) -> Result:
    """Run a training function on several ranks, and restart them from the last checkpoint if one fails.

    If no session is open, this starts a private cluster and stops it afterwards.

    Args:
        fn: The training function. Every rank calls `fn(config, **data)`, and must call `actorrt.report`
            as often as the other ranks do.
        config: A dict of settings for `fn`.
        num_workers: The number of ranks in each replica group, or `(min, max)` for elastic training.
        replica_groups: How many copies of the model train side by side. Each group restarts on its own.
            Keep them in step with `train.Replica` or `train.average`.
        min_replica_groups: Training waits while fewer groups than this are alive.
        num_cpus: CPUs for each rank. The default is 1.
        num_gpus: GPUs for each rank. With a fraction, ranks share a GPU.
        resources: Other resources for each rank, such as `{"memory": 8e9}`.
        label_selector: Use only nodes with these labels, such as `{"region": "us"}`.
        strategy: How ranks are placed on nodes: "PACK", "SPREAD", "STRICT_PACK" or "STRICT_SPREAD".
        backend: With "torch", actorrt calls `init_process_group`. It uses NCCL for CUDA tensors if each
            rank has a whole GPU, and gloo otherwise.
        data: Large objects, which `fn` receives as keyword arguments.
        max_failures: How many crashes this call retries, or -1 for no limit. Lost nodes, preemptions and
            resizes do not count.
        progress_timeout: Seconds that a rank may go without a `report` or an `average` before it counts as
            failed. "auto" learns the deadline from the run.
        preemption_grace: Seconds that ranks have to save, from `context().preempting` to SIGKILL.
        node_wait: Seconds to wait for a new node when the remaining nodes are too few.
        checkpoints: Which checkpoints to keep, as a `CheckpointConfig`.
        name: The run's name. A later call with the same `name` and `storage` resumes the run.
        storage: The folder or URL that holds runs. The default is `$ACTORRT_HOME/runs`.
        resume: What to do if the run exists. "auto" resumes it, and warns if its inputs have changed.
            "changed" accepts such changes. "restart" starts again, and keeps the old run under another
            name. "never" raises. "must" is like "auto", but raises if the run does not exist.
        callbacks: Objects with hooks, as in `tune.run`. They get the `Result` in place of a trial, and
            `on_trial_start` is called for each attempt of each group.
        detached: Whether the run continues on the cluster after this process ends. It needs a `name`.
        progress: Whether to show progress.

    Returns:
        The run's metrics and checkpoints.

    Raises:
        TrainError: The run failed. The rank's exception is its `__cause__`.
        Unschedulable: The ranks could never fit on the cluster.

    Example:
        ```python
        def fit(config):
            for epoch in range(config["epochs"]):
                actorrt.report({"loss": 1 / (epoch + 1)})

        result = await train.run(fit, {"epochs": 2}, num_workers=2, num_cpus=0.5, max_failures=3)
        print(result.metrics["loss"])
        ```
    """
    check_call(arguments.checked_function(fn), data)
    if not isinstance(config, Mapping | None):
        raise TypeError(f"config must be a dict, not {type(config).__name__}.")
    if detached and name is None:
        raise ValueError("A detached run needs a `name`, so that you can attach to it again.")
    least, most = arguments.worker_range(num_workers)
    plan = ElasticPlan(
        distributed=arguments.distributed_config_of(
            backend, strategy, label_selector, progress_timeout, preemption_grace
        ),
        least=least,
        most=most,
        groups=whole_number("replica_groups", replica_groups, 1),
        least_groups=whole_number("min_replica_groups", min_replica_groups, 1),
        max_failures=whole_number("max_failures", max_failures, -1),
        node_wait_s=duration("node_wait", node_wait),
    )
    if plan.least_groups > plan.groups:
        raise ValueError(f"min_replica_groups={plan.least_groups} is more than replica_groups={plan.groups}.")
    bundles = [arguments.worker_bundle(num_cpus, num_gpus, resources)] * (most * plan.groups)
    config = {} if config is None else config
    hooks = Callbacks(callbacks)
    program = pack_program(fn, "the function or its config", config=config, data=data)
    details = ElasticDetails(plan, bundles, pack_config(to_plain(dict(config))))
    check_lasts(storage)
    path = choose_path(storage, name, resume, program.name)
    settings = new_settings(checkpoints)
    if settings["checkpoints"]["num_to_keep_in_all"] is not None:
        raise ValueError("num_to_keep_in_all is for the trials of a sweep. Use num_to_keep.")
    given = {f"config[{key!r}]": (value, shorten(repr(to_plain(value)))) for key, value in config.items()}
    result, _ = await run_to_end(
        TrainController,
        RunSpec(path, settings, resume, program, details, plan.distributed.grace_s),
        fn,
        progress=progress,
        data=data,
        callbacks=hooks,
        detached=detached,
        take_inputs=partial(fingerprinting.take, program.sources, fn, given, data),
    )
    return result
