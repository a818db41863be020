"""Starts a keeper, and through it a head, a daemon or both."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable
from typing import IO, Any, NamedTuple

from actorrt._util import linux
from actorrt._util.aio import settle
from actorrt.node.env import interpreter
from actorrt.node.setup import NodeSetup
from actorrt.node.signals import STOP_NOW
from actorrt.wire import frames, sockets
from actorrt.wire.auth import tls
from actorrt.wire.schemas import NODE_TIMEOUT_S, new_id

_EXIT_POLL_S = 0.02
_REPORT_BYTES_MAX = 1 << 16


class HeadSetup(NamedTuple):
    listener: socket.socket
    folder: str | None = None  # For its journal. By default, a scratch folder that goes with the keeper.
    node_timeout_s: float = NODE_TIMEOUT_S
    restarts: bool = True


class KeeperConfig(NamedTuple):
    token: bytes
    tls_files: list[str] | None
    tied_to: int | None  # The pid of its parent, if it ends with that one.
    head: HeadSetup | None
    node: NodeSetup | None
    log_path: str | None  # Of its stderr, which the head and the daemon share.

    @property
    def listeners(self) -> list[socket.socket]:
        return [setup.listener for setup in (self.head, self.node) if setup and setup.listener]

    def pack(self) -> bytes:
        """A listener travels as its descriptor, which the keeper inherits."""
        head, node = (_with_listener(it, socket.socket.fileno) for it in (self.head, self.node))
        return frames.pack(self._replace(head=head, node=node))

    @classmethod
    def unpack(cls, data: bytes) -> "KeeperConfig":
        token, tls_files, tied_to, head, node, log_path = frames.unpack(data)
        setups = head and HeadSetup(*head), node and NodeSetup(*node)
        head, node = (_with_listener(it, lambda fd: socket.socket(fileno=fd)) for it in setups)
        return cls(token, tls_files, tied_to, head, node, log_path)


def _with_listener(setup: Any, convert: Callable[[Any], object]) -> Any:
    is_listening = setup and setup.listener is not None
    return setup._replace(listener=convert(setup.listener)) if is_listening else setup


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
        node = node and node._replace(id=node.id or new_id())
        self.node_id = node.id if node else ""
        tied_to = os.getpid() if tied else None
        config = KeeperConfig(token, tls.files, tied_to, head, node, log.name if log else None)
        # This memory is the keeper's stderr while it imports. Its lasting stderr arrives as its stdout.
        self._reports_fd = linux.create_shared_memory(0, "crash-reports")
        weakref.finalize(self, os.close, self._reports_fd).atexit = False
        self._process = subprocess.Popen(
            interpreter.command(sys.executable, "actorrt.cluster.keeper"),
            stdin=subprocess.PIPE,
            stdout=log or sys.__stderr__ or subprocess.DEVNULL,
            stderr=self._reports_fd,
            pass_fds=[listener.fileno() for listener in config.listeners],
            start_new_session=True,  # Ctrl-C is for the caller, which then ends the cluster in order.
        )
        self.pid = self._process.pid
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError), self._process.stdin as stdin:
            stdin.write(config.pack())
        for listener in config.listeners:
            listener.close()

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
