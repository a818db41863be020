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
from typing import IO, TYPE_CHECKING, NamedTuple

from actorrt._util import linux
from actorrt._util.aio import settle
from actorrt.node.env import interpreter
from actorrt.node.signals import STOP_NOW
from actorrt.resources.offer import Offer
from actorrt.wire import sockets
from actorrt.wire.auth import tls
from actorrt.wire.frames import pack
from actorrt.wire.schemas import HEAD_PATIENCE_S, NODE_TIMEOUT_S, Origin, new_id

if TYPE_CHECKING:
    from actorrt.cluster.keeper import HeadConfig, KeeperConfig
    from actorrt.node.daemon import DaemonConfig

_WORKER_ENTRY = "actorrt.actors.worker.entry:main"
_EXIT_POLL_S = 0.02
_REPORT_BYTES_MAX = 1 << 16


class HeadSetup(NamedTuple):
    listener: socket.socket
    folder: str | None = None  # For its journal. By default, a scratch folder that goes with the keeper.
    node_timeout_s: float = NODE_TIMEOUT_S
    restarts: bool = True


class NodeSetup(NamedTuple):
    offer: Offer
    host: str | None  # Where other nodes reach it. With None it takes no connections from other hosts.
    head_address: str
    is_head: bool = False
    origin: Origin | None = None
    listener: socket.socket | None = None  # By default, a free port of `host`.
    id: str | None = None  # By default, a new one.
    head_patience_s: float = HEAD_PATIENCE_S
    first_session: tuple[str, bytes] | None = None  # An id and a profile whose template starts at once.


class KeeperProcess:
    """Starts a keeper that runs a head, a node's daemon or both. It takes over their listening sockets.

    A keeper that is `tied` ends when this process does. Its errors go to `log`, or else to this stderr.
    """

    def __init__(
        self,
        token: bytes,
        *,
        head: HeadSetup | None = None,
        node: NodeSetup | None = None,
        tied: bool = True,
        log: IO[bytes] | None = None,
    ) -> None:
        if node and node.host and not node.listener:
            node = node._replace(listener=sockets.listen(sockets.join_address(node.host, 0)))
        self.node_id = (node.id or new_id()) if node else ""
        config: KeeperConfig = {
            "token": token,
            "tls_files": tls.files,
            "tied_to": os.getpid() if tied else None,
            "head": _head_config(head) if head else None,
            "daemon": _daemon_config(node, self.node_id) if node else None,
            "daemon_fds": [node.listener.fileno()] if node and node.listener else [],
            "log_path": log.name if log else None,
        }
        listeners = [setup.listener for setup in (head, node) if setup and setup.listener]
        # This memory is the keeper's stderr while it imports. Its lasting stderr arrives as its stdout.
        self._reports_fd = linux.create_shared_memory(0, "crash-reports")
        weakref.finalize(self, os.close, self._reports_fd).atexit = False
        self._process = subprocess.Popen(
            interpreter.command(sys.executable, "actorrt.cluster.keeper"),
            stdin=subprocess.PIPE,
            stdout=log or sys.__stderr__ or subprocess.DEVNULL,
            stderr=self._reports_fd,
            pass_fds=[listener.fileno() for listener in listeners],
            start_new_session=True,  # Ctrl-C is for the caller, which then ends the cluster in order.
        )
        self.pid = self._process.pid
        for listener in listeners:
            listener.close()
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(pack(config))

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


def _head_config(head: HeadSetup) -> HeadConfig:
    return {
        "fds": [head.listener.fileno()],
        "folder": head.folder,
        "node_timeout_s": head.node_timeout_s,
        "restarts": head.restarts,
    }


def _daemon_config(node: NodeSetup, node_id: str) -> DaemonConfig:
    port = node.listener.getsockname()[1] if node.listener else 0
    return {
        "node_id": node_id,
        "is_head": node.is_head,
        "offer": node.offer,
        "address": sockets.join_address(node.host, port) if node.host else None,
        "head_address": node.head_address,
        "head_patience_s": node.head_patience_s,
        "entry": _WORKER_ENTRY,
        "origin": node.origin,
        "first_session": node.first_session,
    }
