"""A keeper as its parent sees it.

This imports little, so that a keeper can start while its parent imports the rest.
"""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Mapping, Sequence
from typing import IO

from actorrt._util import linux
from actorrt._util.aio import settle
from actorrt.node.env import interpreter
from actorrt.node.signals import STOP_NOW

_EXIT_POLL_S = 0.02
_REPORT_BYTES_MAX = 1 << 16


class KeeperProcess:
    """A keeper, which imports its code and then waits for `configure`. It takes over the listening sockets.

    Its errors go to `log`, or else to this stderr.
    """

    def __init__(
        self,
        listeners: list[socket.socket],
        log: IO[bytes] | None = None,
        *,
        command: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        more_fds: Sequence[int] = (),
    ) -> None:
        self.node_id = ""
        self._listeners = listeners
        # This memory is the keeper's stderr while it imports. Its lasting stderr arrives as its stdout.
        self._reports_fd = linux.create_shared_memory(0, "crash-reports")
        weakref.finalize(self, os.close, self._reports_fd).atexit = False
        # Unlike a pipe, a socket can be ended while a fork of this process still holds it.
        self._line, stdin = socket.socketpair()
        with stdin:
            try:
                self._process = subprocess.Popen(
                    command or interpreter.command(sys.executable, "actorrt.cluster.keeper"),
                    stdin=stdin.fileno(),
                    stdout=log or sys.__stderr__ or subprocess.DEVNULL,
                    stderr=self._reports_fd,
                    pass_fds=[*(listener.fileno() for listener in listeners), *more_fds],
                    env=env,
                    start_new_session=True,  # Ctrl-C is for the caller, which then ends the cluster in order.
                )
            except BaseException:
                self._line.close()
                raise
        self.pid = self._process.pid

    def configure(self, packed: bytes) -> None:
        """Send the packed `KeeperConfig`."""
        with contextlib.suppress(OSError):  # It has ended, and its reports say why.
            self._line.settimeout(None)
            self._line.sendall(packed, socket.MSG_NOSIGNAL)
            self._line.shutdown(socket.SHUT_WR)
        self.close_sockets()

    def close_sockets(self) -> None:
        for sock in (self._line, *self._listeners):
            sock.close()

    def abandon(self) -> None:
        """End a keeper that has no config, with whatever it has forked."""
        self.configure(b"")
        self._process.wait()

    def let_go(self) -> None:
        """Leave the keeper running, without a warning when this object is freed."""
        self._process.returncode = 0

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def crash_reports(self) -> str:
        """Why the keeper, its head or its daemon failed, to follow a sentence. Empty if none has."""
        reports = os.pread(self._reports_fd, _REPORT_BYTES_MAX, 0).decode(errors="replace")
        # A head that crashes as it starts is tried several times.
        return "".join(
            f"\n{report.strip()}" for report in dict.fromkeys(reports.split("\0")) if report.strip()
        )

    def drain(self) -> None:
        """Ask the keeper to end once its node's ranks have had their grace period."""
        self._process.terminate()

    async def stop(self) -> None:
        """Stop the keeper at once, and return when all of its processes are gone."""
        self._process.send_signal(STOP_NOW)
        self._process.send_signal(signal.SIGCONT)
        await self.wait()

    async def wait(self) -> None:
        fd = linux.open_process(self.pid) if self.exit_code is None else None
        if fd is not None:
            loop = asyncio.get_running_loop()
            ended: asyncio.Future[None] = loop.create_future()
            loop.add_reader(fd, settle, ended, None, None)
            try:
                await ended
            finally:
                loop.remove_reader(fd)
                os.close(fd)
        while self.exit_code is None:
            await asyncio.sleep(_EXIT_POLL_S)
