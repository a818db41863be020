"""The parent of a head, a daemon or both, which outlasts them so that nothing else does.

It forks them, so that they share one interpreter's start-up and memory. It starts a head again that
has died, and a daemon that was declared dead. However they end, it kills what they leave behind.
"""

import asyncio
import contextlib
import os
import select
import signal
import socket
import sys
import time
import traceback
from collections.abc import Callable, Coroutine, Sequence
from typing import Any, NamedTuple, NoReturn

import uvloop

from actorrt._util import descriptors, linux
from actorrt._util.startup import lasting_imports
from actorrt.cluster import registry, scratch_folder
from actorrt.cluster.keeper_config import HeadSetup, KeeperConfig
from actorrt.errors import ActorrtError
from actorrt.node.child_processes import Started
from actorrt.node.reaper import Reaper, describe_exit, kill_descendants, send_signal, signal_parent
from actorrt.node.setup import NodeSetup
from actorrt.node.signals import STILL_DRAINING, STOP_NOW
from actorrt.storage import log_files
from actorrt.wire import frames
from actorrt.wire.auth import tls
from actorrt.wire.schemas import new_id

STOP_S_MAX = 5.0
HEAD_CRASHES_MAX, HEAD_CRASH_WINDOW_S = 5, 2.0
_LOG_CHECK_S = 1.0
_GUESS_S_MAX = 300.0
_REJOIN = 75  # The exit code of a daemon that wants a new id.

_Serve = Callable[[], Coroutine[Any, Any, int]]  # It gives the exit code.


class WaitingDaemon(NamedTuple):
    """One that was forked before the keeper had its config. It reads that from a pipe."""

    pid: int
    pipe_fd: int


class Keeper:
    def __init__(self, config: KeeperConfig, reports_fd: int) -> None:
        """`reports_fd` is where the process that started this keeper reads why it has failed."""
        self._config = config
        self._reports_fd = reports_fd
        self._reaper = Reaper()
        self._head_pid = self._daemon_pid = 0
        self._head_crashes_s: list[float] = []
        self._stop_asked = self._may_drain = False
        self._deadline_s = 0.0
        self._exit_code = 0
        self._scratch: str | None = None
        self._wake_fds = os.pipe()
        self._poller = select.poll()

    def run(self, waiting: WaitingDaemon | None) -> int:
        config = self._config
        os.set_blocking(self._wake_fds[1], False)
        signal.set_wakeup_fd(self._wake_fds[1], warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, STOP_NOW):
            signal.signal(number, self._ask_to_stop)
        signal.signal(STILL_DRAINING, self._renew_deadline)
        self._poller.register(self._wake_fds[0], select.POLLIN)
        parent_fd = linux.open_process(config.tied_to) if config.tied_to else None
        entry = None
        try:
            if waiting:
                self._configure_daemon(waiting)
            elif config.node:
                self._start_daemon(config.node)
            if config.head:
                self._start_head(config.head)
            entry = self._register()
            if parent_fd is not None:
                self._poller.register(parent_fd, select.POLLIN)
            patience_s = _LOG_CHECK_S if config.log_path else None
            while not self._stop_asked and config.tied_to in (None, os.getppid()):
                self._wait(0.2 if parent_fd is None and config.tied_to else patience_s)
                if config.log_path:
                    with contextlib.suppress(OSError):
                        log_files.rotate_if_full(config.log_path)
            if parent_fd is not None:
                self._poller.unregister(parent_fd)
            self._stop()
        except BaseException:
            self._report(f"The keeper failed:\n{traceback.format_exc()}")
            self._exit_code = 1
        finally:
            kill_descendants()
            if self._scratch:
                scratch_folder.remove(self._scratch)
            if entry:
                with contextlib.suppress(OSError):
                    registry.remove(entry, registry.TIED)
        return self._exit_code

    def _report(self, text: str) -> None:
        with contextlib.suppress(OSError):
            os.write(self._reports_fd, f"{text}\0".encode(errors="replace"))
            print(f"actorrt: {text}", file=sys.stderr)

    def _register(self) -> registry.KeeperRecord | None:
        """Record this keeper, so that `actorrt stacks` and `logs` find a program's own cluster."""
        if (node := self._config.node) and self._config.tied_to:
            with contextlib.suppress(OSError):
                registry.tidy(registry.TIED)
                return registry.add(node.head_address, node.is_head, os.getpid(), None, registry.TIED)
        return None

    def _ask_to_stop(self, number: int, _: object) -> None:
        if number == signal.SIGTERM and self._config.tied_to and not self._config.node:
            return  # Other nodes drain through this head, and its owner stops it when they have.
        self._stop_asked, self._may_drain = True, number == signal.SIGTERM

    def _renew_deadline(self, *_: object) -> None:
        self._deadline_s = time.monotonic() + STOP_S_MAX

    def _wait(self, timeout_s: float | None) -> None:
        if any(fd == self._wake_fds[0] for fd, _ in self._poller.poll(timeout_s and timeout_s * 1000)):
            os.read(self._wake_fds[0], 4096)
        for pid, wait_status in self._reaper.reap():
            code = os.waitstatus_to_exitcode(wait_status)
            if not self._stop_asked and not self._replace(pid, code):
                self._stop_asked, self._exit_code = True, int(code != 0)
                if code < 0:  # Otherwise it has said why itself.
                    role = "head" if pid == self._head_pid else "daemon"
                    os.write(self._reports_fd, f"The {role} {describe_exit(wait_status)[0]}.\0".encode())

    def _replace(self, pid: int, code: int) -> bool:
        head, node = self._config.head, self._config.node
        if pid == self._daemon_pid and node and code == _REJOIN:
            self._start_daemon(node._replace(id=new_id()))
            return True
        if pid == self._daemon_pid and head and head.folder:  # Other nodes still need the head.
            return True
        if pid == self._head_pid and head and head.restarts and code != 0:
            now_s = time.monotonic()
            self._head_crashes_s = [
                at_s for at_s in self._head_crashes_s if now_s - at_s < HEAD_CRASH_WINDOW_S
            ]
            self._head_crashes_s += [now_s] * (code > 0)  # Being killed is no sign of a loop.
            if len(self._head_crashes_s) < HEAD_CRASHES_MAX:
                self._start_head(head)
                return True
        return False

    def _stop(self) -> None:
        """Stop the daemon and then the head, so that the head hears how the daemon's workers ended."""
        self._stop_asked = True
        self._renew_deadline()
        for pid in (self._daemon_pid, self._head_pid):
            while pid in self._reaper.living and (left_s := self._deadline_s - time.monotonic()) > 0:
                is_orphan = self._config.tied_to not in (None, os.getppid())
                drains = pid == self._daemon_pid and self._may_drain and not is_orphan
                send_signal(pid, signal.SIGTERM if drains else STOP_NOW)
                send_signal(pid, signal.SIGCONT)
                self._wait(left_s)

    def _make_log_folder(self) -> str | None:
        with contextlib.suppress(OSError):  # Its actors then have no logs.
            self._scratch = self._scratch or scratch_folder.make()
            if os.path.isdir(folder := f"{self._scratch}/logs"):  # Of a daemon that was declared dead.
                scratch_folder.remove(folder)
            os.mkdir(folder)
            return folder
        return None

    def _start_daemon(self, node: NodeSetup) -> None:
        serve = _daemon_of(node, self._config.token, self._make_log_folder())
        self._daemon_pid = self._fork("node", node.listener, serve)

    def _configure_daemon(self, waiting: WaitingDaemon) -> None:
        self._daemon_pid = waiting.pid
        self._reaper.living.add(waiting.pid)
        with contextlib.suppress(BrokenPipeError), open(waiting.pipe_fd, "wb") as pipe:
            pipe.write(frames.pack([self._config.pack(), self._make_log_folder()]))
        os.write(self._wake_fds[1], b"\0")  # It may have died before there was a handler.

    def _start_head(self, head: HeadSetup) -> None:
        with lasting_imports():  # The daemon is starting meanwhile, and never needs it.
            from actorrt.head.server import HeadServer

        if head.folder is None and self._scratch is None:
            self._scratch = scratch_folder.make()
        keeper_pid = os.getpid()

        async def serve() -> int:
            descriptors.raise_limit()
            server = HeadServer(head.folder or self._scratch or "", head.node_timeout_s)
            # An engine signals every process at once, and the head must outlast its node's drain.
            asyncio.get_running_loop().add_signal_handler(
                signal.SIGTERM, signal_parent, keeper_pid, signal.SIGTERM
            )
            await server.serve([head.listener], self._config.token, STOP_NOW)
            return 0

        self._head_pid = self._fork("head", head.listener, serve)

    def _fork(self, role: str, own: socket.socket | None, serve: _Serve) -> int:
        keeper_pid = os.getpid()
        if not (pid := os.fork()):
            self.serve_as_child(keeper_pid, role, own, serve)
        self._reaper.living.add(pid)
        return pid

    def serve_as_child(
        self, keeper_pid: int, role: str, own: socket.socket | None, serve: _Serve
    ) -> NoReturn:
        code = 1
        try:
            signal.set_wakeup_fd(-1)
            for number in (signal.SIGTERM, signal.SIGCHLD, STOP_NOW):
                signal.signal(number, signal.SIG_DFL)
            linux.signal_on_parent_death(STOP_NOW, keeper_pid)
            linux.set_process_name(f"actorrt-{role}")
            for fd in self._wake_fds:
                os.close(fd)
            for listener in self._config.listeners:
                if listener is own:
                    listener.set_inheritable(False)
                    listener.setblocking(False)
                else:
                    listener.close()
            code = uvloop.run(serve())
        except ActorrtError as error:
            self._report(f"The {role} has stopped. {error}")
        except BaseException:
            self._report(f"The {role} failed:\n{traceback.format_exc()}")
        finally:
            try:
                kill_descendants()
                sys.stderr.flush()
            finally:
                os._exit(code)


def _daemon_of(node: NodeSetup, token: bytes, logs: str | None, templates: Sequence[Started] = ()) -> _Serve:
    from actorrt.node.daemon import Daemon  # A private cluster's keeper and head never need it.

    async def serve() -> int:
        return _REJOIN if await Daemon(node, token, logs, templates).serve() else 0

    return serve


def _read_stdin() -> bytes:
    """Ends this process if its parent has died, or changed its mind, before it said what to start."""
    if not (data := sys.stdin.buffer.read()):
        kill_descendants()
        os._exit(0)
    return data


def _set_up(packed_config: bytes) -> tuple[KeeperConfig, int]:
    reports_fd = os.dup(2)
    os.dup2(1, 2)
    with open(os.devnull, "r+b", buffering=0) as nothing:
        os.dup2(nothing.fileno(), 0)
        os.dup2(nothing.fileno(), 1)
    config = KeeperConfig.unpack(packed_config)
    tls.files = config.tls_files
    return config, reports_fd


def main(waiting: WaitingDaemon | None = None) -> NoReturn:
    linux.set_process_name("actorrt-keeper")
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    os._exit(Keeper(*_set_up(_read_stdin())).run(waiting))


def main_of_daemon(keeper_pid: int, templates: Sequence[Started]) -> NoReturn:
    """The main function of a `WaitingDaemon`, whose stdin is its pipe."""
    linux.set_process_name("actorrt-node")
    for number in (signal.SIGINT, signal.SIGHUP):  # They are for the keeper.
        signal.signal(number, lambda *_: None)
    # A program that began its cluster early may never use it, and the second template is large.
    if templates[1:] and not select.select([0], [], [], _GUESS_S_MAX)[0]:
        send_signal(templates[1].pid, signal.SIGKILL)
    packed_config, logs = frames.unpack(_read_stdin())
    config, reports_fd = _set_up(packed_config)
    assert config.node is not None
    serve = _daemon_of(config.node, config.token, logs, templates)
    Keeper(config, reports_fd).serve_as_child(keeper_pid, "node", config.node.listener, serve)
