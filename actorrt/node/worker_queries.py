"""Answers questions about a daemon's workers, their logs and their stacks."""

from collections.abc import Mapping
from typing import Any

from actorrt.node.logs.actor_logs import ActorLogs
from actorrt.node.worker_process import WorkerProcess
from actorrt.wire import messages as m
from actorrt.wire.codec import Message, encode
from actorrt.wire.connection import Connection
from actorrt.wire.frames import pack


class WorkerQueries:
    def __init__(self, node_id: str, workers: Mapping[str, WorkerProcess], logs: ActorLogs) -> None:
        self._node_id = node_id
        self._workers = workers
        self._logs = logs

    def workers_of(self, actor_id: str) -> list[WorkerProcess]:
        return [worker for worker in self._workers.values() if worker.setup.actor_id == actor_id]

    async def read_stacks(self, actor_id: str, *, with_children: bool) -> str:
        workers = self.workers_of(actor_id)
        return await workers[-1].read_stacks(with_children=with_children) if workers else "It has ended."

    async def answer(self, connection: Connection, request_id: int, question: Message) -> None:
        value: Any = None
        error = None
        try:
            match question:
                case m.ListWorkers():
                    value = [*self._logs.ended.values(), *(it.describe() for it in self._workers.values())]
                case m.ReadStacks(actor_id):
                    value = await self.read_stacks(actor_id, with_children=True)
                case m.ReadLog():
                    value = list(self._logs.read(*question))
        except (OSError, ValueError) as cause:
            error = ("ActorrtError", f"Node {self._node_id} cannot read that: {cause}")
        connection.write(pack(encode(m.Answer(request_id, value, error))))
