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
from actorrt.jobs import bulletins
from actorrt.jobs.bulletins import Orders
from actorrt.jobs.job import Options, Status
from actorrt.jobs.local import LocalJob
from actorrt.jobs.replicas import Replica, role_resource
from actorrt.jobs.specs import Resource, RetryPolicy

_POLL_S = 0.1


class _HostedJob(LocalJob):
    """Each replica has a node of its role's."""

    _node_wait_s = JOIN_S_MAX

    def __init__(self, replicas: list[Replica], options: Options) -> None:
        super().__init__(replicas, options)
        # An engine that preempts the host starts it again, and the earlier journal ends in a cancellation.
        paths = itertools.chain([self.path], (f"{self.path}.{number}" for number in itertools.count(2)))
        self.path = next(path for path in paths if not os.path.exists(path))

    def _last_status(self, failure: Exception | None) -> Status:
        """An engine ends the nodes too, so the controller may be gone before it has heard of the signal."""
        self._ledger.is_cancelled |= self._cancelled.done()
        return super()._last_status(failure)

    def _bundles(self, cpus_max: float | None) -> Bundles:
        pairs = zip(self._replicas, super()._bundles(cpus_max), strict=True)
        return [{**bundle, role_resource(replica.role): 1} for replica, bundle in pairs]


def _replicas(orders: Orders) -> list[Replica]:
    replicas = []
    for count, fields in orders["roles"]:
        fields |= {
            "resource": Resource(**fields["resource"]),
            "retry_policy": RetryPolicy(fields["retry_policy"]),
        }
        replicas += [Replica(**fields)._replace(number=number) for number in range(count)]
    return replicas


async def _run(orders: Orders) -> int:
    signalled = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signalled.set)
    try:
        job = _HostedJob(_replicas(orders), Options(orders["grace_s"], orders["storage"], True))
        await job._start()
    except (ActorrtError, ValueError, OSError) as error:
        sys.stdout.write(bulletins.write(None, Status("FAILED", str(error), 0, {})))
        return 1

    async def cancel_when_signalled() -> None:
        await signalled.wait()
        await job.cancel()

    told, cancelling = None, asyncio.create_task(cancel_when_signalled())
    while told is None or not told.has_ended:
        await asyncio.sleep(_POLL_S)
        if (status := await job.status()) != told:
            sys.stdout.write(bulletins.write(told, status))
            told = status
    cancelling.cancel()
    return {"SUCCEEDED": 0, "FAILED": 1}.get(told.state, 128 + signal.SIGTERM)


if __name__ == "__main__":
    # One buffer, so that the lines of several threads stay whole.
    sys.stdout = sys.stderr = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
    # Removed, or every replica would inherit the variables of all roles.
    sys.exit(asyncio.run(_run(json.loads(os.environ.pop(bulletins.ORDERS_VARIABLE)))))
