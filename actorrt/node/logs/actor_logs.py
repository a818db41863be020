"""The logs of a node's plain actors, which are kept for a while after an actor has ended."""

import os

from actorrt.storage import log_files
from actorrt.wire.schemas import WorkerInfo

PART_BYTES_MAX = 1 << 20
ENDED_LOGS_MAX = 100


class ActorLogs:
    def __init__(self, folder: str | None) -> None:
        """With no folder there are no logs."""
        self._folder = folder
        self.ended: dict[str, WorkerInfo] = {}  # By actor, oldest first. Only those that printed.

    def path_of(self, actor_id: str) -> str | None:
        return os.path.join(self._folder, f"{actor_id}.log") if self._folder and actor_id.isalnum() else None

    def on_started(self, actor_id: str) -> None:
        self.ended.pop(actor_id, None)

    def on_ended(self, info: WorkerInfo) -> None:
        if (path := self.path_of(info["id"])) and os.path.exists(path):
            self.ended[info["id"]] = {**info, "has_ended": True}
        if len(self.ended) > ENDED_LOGS_MAX:
            del self.ended[oldest := next(iter(self.ended))]
            log_files.delete(self.path_of(oldest) or "")

    def read(self, actor_id: str, start: int | None, bytes_max: int) -> log_files.LogPart:
        path = self.path_of(actor_id)
        return log_files.read(path, start, bytes_max) if path else log_files.LogPart("", 0, False)
