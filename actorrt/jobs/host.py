"""The command of a job's cluster on Slurm or Kubernetes: it runs the application there."""

import asyncio
import itertools
import json
import os
import signal
import sys

from actorrt.engines.base import JOIN_S_MAX
from actorrt.errors import ActorrtError
from actorrt.gang.bundles import Bundles
from actorrt.jobs import status_lines
from actorrt.jobs.job import Status, SubmitOptions
from actorrt.jobs.local import LocalJob
from actorrt.jobs.replicas import Replica, role_resource
from actorrt.jobs.specs import Resource, RetryPolicy
from actorrt.jobs.status_lines import HostConfig

_POLL_S = 0.1


class _HostedJob(LocalJob):
    """A job on a cluster of its own, where each replica has a node of its role's."""

    _node_wait_s = JOIN_S_MAX

    def _choose_path(self) -> str:
        """Pick an unused folder. A host that its engine has preempted has left a run in the first."""
        first = super()._choose_path()
        paths = itertools.chain([first], (f"{first}.{number}" for number in itertools.count(2)))
        return next(path for path in paths if not os.path.exists(path))

    def _bundles(self, cpus_max: float | None) -> Bundles:
        pairs = zip(self._replicas, super()._bundles(cpus_max), strict=True)
        return [{**bundle, role_resource(replica.role): 1} for replica, bundle in pairs]


def _replicas(config: HostConfig) -> list[Replica]:
    replicas = []
    for count, fields in config["roles"]:
        fields |= {
            "resource": Resource(**fields["resource"]),
            "retry_policy": RetryPolicy(fields["retry_policy"]),
        }
        replicas += [Replica(**fields)._replace(number=number) for number in range(count)]
    return replicas


async def _run(config: HostConfig) -> int:
    loop = asyncio.get_running_loop()
    try:
        job = _HostedJob(_replicas(config), SubmitOptions(config["grace_s"], config["storage"], True))
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            loop.add_signal_handler(number, job._ask_to_stop, "interrupted", f"Its host got {number.name}.")
        await job._start()
    except (ActorrtError, ValueError, OSError) as error:
        sys.stdout.write(status_lines.write(None, Status("FAILED", str(error), 0, {})))
        return 1
    told = None
    while told is None or not told.has_ended:
        await asyncio.sleep(_POLL_S)
        if (status := await job.status()) != told:
            sys.stdout.write(status_lines.write(told, status))
            told = status
    return {"SUCCEEDED": 0, "FAILED": 1}.get(told.state, 128 + signal.SIGTERM)


if __name__ == "__main__":
    # One buffer, so that the lines of several threads stay whole.
    sys.stdout = sys.stderr = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    # Removed, or every replica would inherit the variables of all roles.
    sys.exit(asyncio.run(_run(json.loads(os.environ.pop(status_lines.CONFIG_VARIABLE)))))
