"""Lining up the reports of a group's ranks into rounds."""

from collections import deque
from collections.abc import Collection
from typing import NamedTuple

from actorrt.errors import ActorrtError
from actorrt.gang.messages import Report


class RanksDisagree(ActorrtError):
    """The ranks of a group did not report in step with each other."""


class Round(NamedTuple):
    """One report from every rank, in rank order. Its metrics are rank 0's."""

    iteration: int
    reports: list[Report]

    @property
    def shards(self) -> list[str]:
        return [report.shard for report in self.reports if report.shard is not None]

    @property
    def has_checkpoint(self) -> bool:
        return any(report.shard or report.state_id for report in self.reports)


class ReportCallbackHandler:
    """The report queues of one replica group, one for each rank."""

    def __init__(self) -> None:
        self.iteration = 0
        self.queues: list[deque[Report]] = []
        self._empty_count = 0

    def on_group_start(self, world_size: int, iteration: int) -> None:
        """Empty the queues and count on from `iteration`, the restored checkpoint's."""
        self.iteration = iteration
        self.queues = [deque() for _ in range(world_size)]
        self._empty_count = world_size

    def on_report(self, rank: int, report: Report) -> Round | None:
        """Queue a report, and return the round that it closes, if it closes one."""
        queue = self.queues[rank]
        queue.append(report)
        self._empty_count -= len(queue) == 1
        if self._empty_count:
            return None
        reports = [queue.popleft() for queue in self.queues]
        self._empty_count = sum(not queue for queue in self.queues)
        if len(reports) > 1 and any(other.step != report.step for other in reports):
            steps = ", ".join(f"rank {rank}: {other.step}" for rank, other in enumerate(reports))
            raise RanksDisagree(f"Ranks reported different steps in one round ({steps}).")
        if not reports[0].is_repeated:
            self.iteration = reports[0].iteration or self.iteration + 1
        return Round(self.iteration, reports)

    def close_with(self, returned: Report) -> Round:
        """The last round, of what rank 0's function returned. The others need return nothing."""
        self.iteration = returned.iteration or self.iteration + 1
        return Round(self.iteration, [returned])

    def check_exits(self, exited: Collection[int]) -> None:
        """Raise if a queued report waits for a rank that has exited."""
        if self._empty_count == len(self.queues):
            return
        ahead = [rank for rank, queue in enumerate(self.queues) if queue]
        missing = [rank for rank in sorted(exited) if not self.queues[rank]]
        if ahead and missing:
            raise RanksDisagree(
                f"Ranks {missing} exited without the report that ranks {ahead} made for iteration "
                f"{self.iteration + 1}. Every rank must call report() equally often."
            )
