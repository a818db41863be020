"""An agent's own workers. Its node starts and ends them, and it gives them its streams and signals."""

import asyncio
import os
import pickle
import signal
import sys
from typing import Any

import psutil

from actorrt.actors import call_protocol, scripts
from actorrt.actors.state import source_collector
from actorrt.gang.messages import pack_plain
from actorrt.gang.rpc import Endpoint
from actorrt.launch.ranks.leftover_logs import LeftoverLogs
from actorrt.launch.ranks.torchrun_logs import TorchrunLogs
from actorrt.launch.settings import LaunchSettings
from actorrt.node.reaper import is_alive, signal_group
from actorrt.wire import sockets
from actorrt.wire.connection import Connection
from actorrt.wire.frames import pack
from actorrt.wire.listener import Listener
from actorrt.wire.schemas import new_id

_POLL_S = 0.01


class LocalWorkers:
    def __init__(self, settings: LaunchSettings, logs: TorchrunLogs, token: bytes) -> None:
        self._settings = settings
        self._logs = logs
        with scripts.path_of_script(settings.command if settings.is_script else None):
            self.sources = source_collector.for_run(
                (), [sys.executable] * settings.is_script + settings.command
            )
        self._packed_sources = pickle.dumps(self.sources)
        self.local_ranks: dict[int, int] = {}  # By rank, of the latest generation.
        self.leftover_logs = LeftoverLogs()
        self._generation = -1
        self._processes: dict[int, psutil.Process] = {}  # By local rank.
        self._is_stopping = False
        service, address = f"agent {new_id()}", sockets.new_local_address("agent")
        self.endpoint: Endpoint = (service, None, address, address)
        self._listener = Listener(sockets.listen(address), token, service, self._serve)

    def stop(self, number: int) -> None:
        """Signal each worker's process group, and admit no more."""
        self._is_stopping = True
        self._signal(number)

    def stop_later(self, number: int, delay_s: float) -> None:
        if not self._is_stopping:
            self._is_stopping = True
            asyncio.get_running_loop().call_later(delay_s, self._signal, number)

    async def wait(self) -> None:
        while self._living():
            await asyncio.sleep(_POLL_S)

    def kill(self) -> list[int]:
        """Kill the workers, and return the local ranks that were still there."""
        stubborn = self._living()
        self._signal(signal.SIGKILL)
        return stubborn

    def close(self) -> None:
        self._listener.close()

    def _living(self) -> list[int]:
        return [local_rank for local_rank, process in sorted(self._processes.items()) if is_alive(process)]

    def _signal(self, number: int) -> None:
        for local_rank in self._living():
            signal_group(self._processes[local_rank].pid, number)

    def _serve(self, connection: Connection) -> None:
        def on_messages(batch: list[Any]) -> None:
            for _, call_id, _, _, args in batch:
                try:
                    answer, fds = self._admit(*args)
                except (OSError, psutil.Error) as error:
                    connection.write(pack((call_protocol.RESULT, call_id, (pack_plain(str(error)),))))
                else:
                    connection.write_fds([call_protocol.RESULT, call_id, (pack_plain(answer),)], fds)

        connection.on_messages = on_messages

    def _admit(
        self, pid: int, generation: int, attempt: int, rank: int, local_rank: int, folder: bytes, here: bytes
    ) -> tuple[Any, list[int]]:
        """`folder` is the gang's, and `here` is where the worker logs on this host."""
        if self._is_stopping:
            raise OSError("it is stopping")
        if generation != self._generation:
            self._generation, self.local_ranks = generation, {}
        self._processes[local_rank], self.local_ranks[rank] = psutil.Process(pid), local_rank
        self.leftover_logs.add(os.fsdecode(folder), generation, os.fsdecode(here))
        settings = self._settings
        variables = {
            "TORCHELASTIC_ERROR_FILE": self._logs.error_file(attempt, local_rank),
            "TORCHELASTIC_SIGNALS_TO_HANDLE": ",".join(number.name for number in settings.signals),
        }
        command = [word.replace("${local_rank}", str(local_rank)) for word in settings.command]
        streams = self._logs.open_streams(attempt, rank, local_rank)
        fds = [os.dup(0), *(fd for stream in streams.values() for fd in stream)]
        return (command, settings.is_script, variables, self._packed_sources, list(streams)), fds
