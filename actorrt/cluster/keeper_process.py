"""Starts a keeper, and through it a head, a daemon or both."""

from __future__ import annotations

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Sequence
from typing import IO, TYPE_CHECKING

from actorrt import linux
from actorrt.node.env import interpreter
from actorrt.node.signals import STOP_NOW
from actorrt.wire import tls
from actorrt.wire.frames import pack
from actorrt.wire.futures import settle

if TYPE_CHECKING:
    from actorrt.cluster.keeper import HeadConfig, KeeperConfig
    from actorrt.node.daemon import DaemonConfig

WORKER_ENTRY = "actorrt.actors.worker.entry:main"
_EXIT_POLL_S = 0.02
_REPORT_BYTES_MAX = 1 << 16


class KeeperProcess:
    """It starts to import at once, and waits for `configure`. It takes over the listening sockets."""

    def __init__(self, socks: Sequence[socket.socket], log: IO[bytes] | None = None) -> None:
        # This memory is the keeper's stderr while it imports. Its lasting stderr arrives as its stdout.
        self._reports_fd = linux.create_shared_memory(0, "crash-reports")
        weakref.finalize(self, os.close, self._reports_fd).atexit = False
        self._process = subprocess.Popen(
            interpreter.command(sys.executable, "actorrt.cluster.keeper"),
            stdin=subprocess.PIPE,
            stdout=log or sys.__stderr__ or subprocess.DEVNULL,
            stderr=self._reports_fd,
            pass_fds=[sock.fileno() for sock in socks],
            start_new_session=True,  # Ctrl-C is for the caller, which then ends the cluster in order.
        )
        self.pid = self._process.pid
        self._log_path = log.name if log else None
        self.fds = [sock.fileno() for sock in socks]
        for sock in socks:
            sock.close()

    def configure(
        self,
        token: bytes,
        head: HeadConfig | None,
        daemon: DaemonConfig | None,
        daemon_fds: list[int],
        *,
        tied: bool,
    ) -> None:
        """A keeper that is `tied` ends when this process does."""
        config: KeeperConfig = {
            "token": token,
            "tls_files": tls.files,
            "tied_to": os.getpid() if tied else None,
            "head": head,
            "daemon": daemon,
            "daemon_fds": daemon_fds,
            "log_path": self._log_path,
        }
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(pack(config))

    def let_go(self) -> None:
        """Leave it running, without a warning when this object is freed."""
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
        """Have it end once its node's ranks have had their grace period."""
        self._process.terminate()

    async def stop(self) -> None:
        """Returns once everything beneath it is gone."""
        if self._process.stdin:
            with contextlib.suppress(BrokenPipeError):
                self._process.stdin.close()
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
