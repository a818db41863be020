"""The daemon's own child processes, and the pipes and control socket that each process gets."""

import asyncio
import contextlib
import os
import signal
import socket
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from actorrt._util import descriptors
from actorrt.node import protocol
from actorrt.node.env import hash_seed, interpreter
from actorrt.node.logs.capture import STDERR, STDOUT, Capture
from actorrt.node.reaper import Reaper, send_signal
from actorrt.node.signals import BLOCKED_AT_START
from actorrt.resources.oom import OomKills
from actorrt.wire.codec import Message, encode
from actorrt.wire.connection import Connection
from actorrt.wire.frames import pack
from actorrt.wire.schemas import Profile


class Started(NamedTuple):
    """A template that was forked before its daemon began, with the daemon's ends of its channels."""

    pid: int
    stdout_fd: int
    stderr_fd: int
    control_fd: int


class Channels:
    """The pipes and the control socket of one process.

    `child_fds` are its stdout, stderr and control socket. Whoever takes them closes them.
    """

    def __init__(
        self, capture: Capture, on_message: Callable[[Message], None], started: Started | None = None
    ) -> None:
        self.capture = capture
        self.started = started
        self._on_message = on_message
        if started:
            self._connect(socket.socket(fileno=started.control_fd))
            capture.watch(STDOUT, started.stdout_fd)
            capture.watch(STDERR, started.stderr_fd)
            return
        ours, theirs = socket.socketpair()
        # Twice the reserve, so that the workers that do start can still connect to their daemon.
        if not descriptors.leaves_room(theirs.fileno(), reserves=2):
            ours.close()
            theirs.close()
            raise descriptors.exhausted()
        self._connect(ours)
        self.child_fds = [theirs.detach()]
        try:
            for stream in (STDERR, STDOUT):
                self.child_fds.insert(0, capture.open_pipe(stream))
        except OSError:
            for fd in self.child_fds:
                os.close(fd)
            self.close()
            raise

    def _connect(self, sock: socket.socket) -> None:
        sock.setblocking(False)
        self.control = Connection(sock, self._on_messages, lambda error: None)
        self.control.watch(asyncio.get_running_loop())

    def _on_messages(self, batch: list[Any]) -> None:
        for fields in batch:
            self._on_message(protocol.decode(fields))

    def send(self, message: Message) -> None:
        self.control.write(pack(encode(message)))

    def close(self) -> str:
        """Take in the process's last words, and return the tail of its stderr."""
        while self.control.read():
            pass
        self.control.close()
        return self.capture.close()


class ChildProcesses:
    def __init__(self, templates: Sequence[Started] = ()) -> None:
        self.descriptor_limit = descriptors.raise_limit()
        self.oom_kills = OomKills()
        self._reaper = Reaper()
        self._on_exit: dict[int, Callable[[int], None]] = {}
        self._none_left = asyncio.Event()
        loop = asyncio.get_running_loop()
        # A child that was killed with no grace may end after the loop has.
        signal.signal(signal.SIGCHLD, lambda *_: loop.is_closed() or loop.call_soon_threadsafe(self._reap))
        self._started = dict(enumerate(templates))
        for template in templates:
            self.adopt(template.pid, lambda _: None)
        loop.call_soon(self._reap)  # One may have died before there was a handler.

    def take_started(self, index: int = 0) -> Started | None:
        """Its interpreter suits only the session that started this node, which asks before any other."""
        return self._started.pop(index, None)

    def end_started(self) -> None:
        """End those that were not taken."""
        while self._started:
            pid, *fds = self._started.popitem()[1]
            send_signal(pid, signal.SIGKILL)
            for fd in fds:
                os.close(fd)

    def adopt(self, pid: int, on_exit: Callable[[int], None]) -> int:
        self._reaper.living.add(pid)
        self._on_exit[pid] = on_exit
        return pid

    def start(
        self,
        profile: Profile,
        channels: Channels,
        on_exit: Callable[[int], None],
        *,
        worker_env: dict[str, str] | None,
    ) -> int:
        """Start a cold worker or, with no `worker_env`, a template. Returns its pid."""
        is_template = worker_env is None
        channels.send(
            protocol.Configure(
                is_template,
                profile.get("argv", [profile["program"]]),
                profile["cwd"],
                profile["path"],
                min(self.descriptor_limit, descriptors.limit()),
                profile["env"] if channels.started else None,
            )
        )
        if channels.started:
            return self.adopt(channels.started.pid, on_exit)
        executable = profile["executable"]
        seeded = hash_seed.variables(profile.get("hash_seed"), profile["env"])
        targets = (STDOUT, STDERR, protocol.CONTROL_FD)
        try:
            pid = os.posix_spawn(
                executable,
                interpreter.command(executable, "actorrt.node.template.bootstrap", profile.get("flags", ())),
                {**profile["env"], **seeded, **(worker_env or {})},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, *pair) for pair in zip(channels.child_fds, targets, strict=True)
                ],
                setsigmask=BLOCKED_AT_START,
                setsigdef=signal.valid_signals(),
            )
        finally:
            for fd in channels.child_fds:
                os.close(fd)
        return self.adopt(pid, on_exit)

    def add_foreign(self, on_exit: Callable[[int], None]) -> int:
        """Wait also for a process that is no child. Returns its key for `let_go`."""
        self._on_exit[key := min([0, *self._on_exit]) - 1] = on_exit
        return key

    def let_go(self, key: int, wait_status: int) -> None:
        """Take a foreign process, or the child with that pid, for ended."""
        self._reaper.living.discard(key)
        if on_exit := self._on_exit.pop(key, None):
            on_exit(wait_status)
        if not self._on_exit:
            self._none_left.set()

    def _reap(self) -> None:
        for pid, wait_status in self._reaper.reap():
            self.let_go(pid, wait_status)

    async def wait_for_all(self, timeout_s: float) -> None:
        self._none_left.clear()
        if self._on_exit:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self._none_left.wait()
