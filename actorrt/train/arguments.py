"""Checking the arguments that describe ranks, in the caller, before anything is started."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

from actorrt.gang.bundles import trial_bundles
from actorrt.gang.topology import PREEMPTION_GRACE_S, DistributedConfig, check_backend_and_strategy
from actorrt.resources.selectors import SelectorArgument, parse_selectors
from actorrt.runs.arguments import PROCESSES_MAX, Distributed, duration, seconds, whole_number

ProgressTimeout = float | Literal["auto"] | None


def checked_function(fn: object, call: str = "fn(config)") -> Callable[..., Any]:
    if isinstance(fn, Distributed):
        raise TypeError("train.distributed(...) is for tune.run. Pass this call the function itself instead.")
    if not callable(fn) or isinstance(fn, type):
        raise TypeError(f"The first argument must be a function, which is called as {call}, not {fn!r}.")
    return fn


def worker_range(num_workers: object) -> tuple[int, int]:
    bounds = num_workers if isinstance(num_workers, tuple | list) else (num_workers, num_workers)
    if len(bounds) != 2:
        raise ValueError(f"num_workers must be a count or a pair (min, max), not {num_workers!r}.")
    least, most = (whole_number("num_workers", bound, 1, PROCESSES_MAX) for bound in bounds)
    if least > most:
        raise ValueError(f"num_workers is (min, max), so write ({most}, {least}), not {num_workers!r}.")
    return least, most


def worker_bundle(
    num_cpus: float | None, num_gpus: float | None, resources: Mapping[str, float] | None
) -> dict[str, float]:
    if not isinstance(resources, Mapping | None):
        raise TypeError(f"resources is one worker's bundle, like {{'CPU': 2}}, not {resources!r}.")
    return trial_bundles(num_cpus, num_gpus, resources)[0]


def distributed_config_of(
    backend: str | None,
    strategy: str,
    label_selector: SelectorArgument,
    progress_timeout: ProgressTimeout,
    preemption_grace: float,
) -> DistributedConfig:
    check_backend_and_strategy(backend, strategy)
    if (is_learned := isinstance(progress_timeout, str)) and progress_timeout != "auto":
        raise ValueError(f"progress_timeout must be a number of seconds or 'auto', not {progress_timeout!r}.")
    config = DistributedConfig(
        backend=backend,
        strategy=strategy,
        selectors=parse_selectors(label_selector),
        progress_timeout_s=None if is_learned else seconds("progress_timeout", progress_timeout),
        grace_s=duration("preemption_grace", preemption_grace),
    )
    return config.with_learned_timeout() if is_learned else config


def distributed(
    fn: Callable[..., Any],
    *,
    num_workers: int,
    num_cpus: float | None = None,
    num_gpus: float = 0,
    resources: Mapping[str, float] | None = None,
    label_selector: SelectorArgument = None,
    strategy: str = "PACK",
    backend: str | None = None,
    progress_timeout: ProgressTimeout = None,
    preemption_grace: float = PREEMPTION_GRACE_S,
) -> Distributed:
    """Wrap a training function for `tune.run`, so that each trial runs on several ranks.

    Args:
        fn: The training function, as in `train.run`.
        num_workers: The number of ranks in each trial. It cannot be a range.
        num_cpus: CPUs for each rank. The default is 1.
        num_gpus: GPUs for each rank.
        resources: Other resources for each rank, such as `{"memory": 8e9}`.
        label_selector: Use only nodes with these labels.
        strategy: How ranks are placed on nodes: "PACK", "SPREAD", "STRICT_PACK" or "STRICT_SPREAD".
        backend: With "torch", actorrt calls `init_process_group`.
        progress_timeout: Seconds that a rank may go without a report before it counts as failed.
            "auto" learns the deadline from the sweep.
        preemption_grace: Seconds that ranks have to save, from `context().preempting` to SIGKILL.

    Example:
        ```python
        def fit(config):
            actorrt.report({"loss": config["lr"] / actorrt.context().world_size})

        results = await tune.run(train.distributed(fit, num_workers=2, num_cpus=0.5), {"lr": 0.1})
        ```
    """
    least, most = worker_range(num_workers)
    if least != most:
        raise ValueError(f"A trial has a fixed size, so num_workers must be one count, not {num_workers!r}.")
    distributed = distributed_config_of(backend, strategy, label_selector, progress_timeout, preemption_grace)
    return Distributed(
        checked_function(fn), [worker_bundle(num_cpus, num_gpus, resources)] * most, distributed
    )
