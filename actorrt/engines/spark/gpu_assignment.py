"""Which GPUs each task on Spark takes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from actorrt.errors import Unschedulable
from actorrt.resources import nvml
from actorrt.resources.gpus import choose_gpus

POD_VARIABLE = "SPARK_EXECUTOR_POD_IP"


class ExecutorGpus(NamedTuple):
    """The GPUs that one executor has found."""

    host: str
    assigned: Sequence[str] = ()  # By Spark.
    in_kubernetes: bool = False
    on_host: Sequence[str] = ()
    busy: Sequence[str] = ()  # Those of the host on which some process computes.


def find_gpus(host: str, assigned: Sequence[str], env: Mapping[str, str]) -> ExecutorGpus:
    if assigned or POD_VARIABLE in env:
        return ExecutorGpus(host, assigned, POD_VARIABLE in env)
    found = choose_gpus(nvml.list_gpus(), env, None)
    busy = nvml.devices_in_use(found.nvml_indexes) if found.nvml_indexes else ()
    return ExecutorGpus(host, on_host=found.ids, busy=sorted(busy))


def assign_gpus(
    tasks: Mapping[tuple[str, int], ExecutorGpus], asked: int | None, *, may_run_out: bool = False
) -> list[list[str]]:
    """Each task's devices. Tasks are given by role and index, in the order of the cluster spec.

    With `may_run_out` and no count asked, a task that finds none free goes without.
    """
    taken: dict[str, list[str]] = {}
    dealt = []
    for (name, index), found in tasks.items():
        earlier = taken.setdefault(found.host, [])
        if found.assigned:
            usable, default = list(found.assigned), len(found.assigned)
        elif found.in_kubernetes or not found.on_host:
            usable, default = [], 0
        else:
            usable = [gpu for gpu in found.on_host if gpu not in found.busy and gpu not in earlier]
            default = 0 if may_run_out and not usable else 1
        count = asked if asked is not None else 0 if name == "ps" else default
        if count > len(usable):
            raise Unschedulable(
                f"The task {name} {index} needs {count} GPU(s), but {_describe_shortage(found, earlier)}"
            )
        dealt.append(usable[:count])
        earlier += dealt[-1]
    return dealt


def _describe_shortage(found: ExecutorGpus, earlier: Sequence[str]) -> str:
    setting = "spark.executor.resource.gpu.amount and spark.task.resource.gpu.amount"
    if found.assigned:
        return f"Spark assigned it only {list(found.assigned)}. Lower num_gpus, or raise {setting}."
    if found.in_kubernetes:
        return f"Spark assigned it none, and in Kubernetes it may take no others. Set {setting}."
    if not found.on_host:
        return f"Spark assigned it none, and none was found on its host, {found.host}. Set num_gpus=0."
    return (
        f"its host, {found.host}, has {list(found.on_host)}, of which {list(found.busy)} are busy and "
        f"{list(earlier)} go to the tasks before it. Set num_gpus lower, or to 0, or free some."
    )
