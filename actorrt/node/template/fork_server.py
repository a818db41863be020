"""A template: a process that imports, and otherwise only forks.

Once it has been used it keeps spare children ready, so that a request does not wait for a fork. A sweep's are
forked several in a row, since after each fork the template has to copy every page that it goes on to write.
"""

import _signal  # `signal` and `socket` convert to enums, which copies dozens of pages.
import _socket
import asyncio
import atexit
import contextlib
import gc
import importlib
import importlib.util
import os
import select
import signal
import socket
import struct
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from typing import NoReturn

from actorrt._util import forks, linux
from actorrt.node import imports, protocol
from actorrt.node.daemon_connection import DaemonConnection
from actorrt.node.env import assignments
from actorrt.node.reaper import Reaper, kill_descendants, own_children
from actorrt.node.template import fork_safety, randomness
from actorrt.node.template.freshness import Freshness
from actorrt.node.template.import_guard import guard
from actorrt.node.template.preloaded import preloaded
from actorrt.node.template.side_effects import PackageChange, Settings, SideEffects
from actorrt.wire.frames import pack, unpack

SPARES_MAX = 10

ACTOR_SPARES_MAX = 2  # These rehearse, and then each takes as much memory as an actor.
_SPARES_MIN = 2  # So many trials may end at one moment.
_FORKING_S_MAX = 0.012  # Then it looks for requests again.
_FORKS_BEFORE_REHEARSAL = 4  # It takes as long as a few dozen forks gain from it.
_NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"
_WORKER_ENV_BYTES_MAX = 1 << 16
_FDS = struct.Struct("3i")  # A worker's stdout, stderr and control socket.
_RIGHTS = _socket.SOL_SOCKET, _socket.SCM_RIGHTS
_SEND_FLAGS = _socket.MSG_NOSIGNAL


class _Assigned(BaseException):
    """Unwinds the template's stack in a child."""

    def __init__(self, control: DaemonConnection) -> None:
        self.control = control


class Template:
    def __init__(
        self,
        control: DaemonConnection,
        prepare: Callable[[bool], None],
        read_settings: Callable[[], Settings],
    ) -> None:
        """`prepare` rehearses a worker's start, and is told whether it runs in a spare or in the template."""
        self._control = control
        self._prepare = prepare
        self._read_settings = read_settings
        self._last_was_one_shot = True
        self._pid = os.getpid()
        self._daemon_pid = os.getppid()
        self._cwd = os.getcwd()
        self._reaper = Reaper()
        self._workers: dict[int, str] = {}
        self._queued_imports: dict[str, list[str]] = {}
        self._tried: set[str] = set()
        self._listed_kinds: set[str] = set()
        self._suited: set[tuple[str, ...]] = set()  # Requests that all imports so far are known to suit.
        self._freshness = Freshness()
        self._spares: deque[tuple[int, _socket.socket]] = deque()
        self._assigned_count = 0  # The stock grows with it, so that a lone actor does not pay for many.
        self._wants_spare = self._has_rehearsed = False
        self._is_unusable = False
        self._child_ended = False
        self._wake_fds = os.pipe()
        self._signal_handlers: dict[int, Callable[..., None]] = {
            signal.SIGCHLD: self._on_sigchld,
            signal.SIGTERM: self._on_sigterm,
        }

    def serve(self) -> DaemonConnection:
        """Fork on request until the daemon hangs up. In each child, return its own control line."""
        linux.set_process_name("actorrt-templ")
        os.set_blocking(self._wake_fds[1], False)
        signal.set_wakeup_fd(self._wake_fds[1], warn_on_full_buffer=False)
        for number, handler in self._signal_handlers.items():
            signal.signal(number, handler)
        try:
            self._work()
        except _Assigned as assigned:
            return assigned.control
        return self._leave()

    def _work(self) -> None:
        poller = select.poll()
        for fd in (self._wake_fds[0], self._control.connection.fileno()):
            poller.register(fd, select.POLLIN)
        while not self._control.connection.closed:
            self._reap()
            if self._control.inbox:
                message = self._control.inbox.popleft()
                if isinstance(message, protocol.Preload):
                    self._queued_imports.setdefault(message.kind, []).extend(message.modules)
                elif isinstance(message, protocol.SetVariables):
                    os.environ.update(message.variables)
                    self._drop_spares()
                elif isinstance(message, protocol.Fork):
                    self._on_fork(message)
            elif events := poller.poll(0 if self._queued_imports or self._wants_spare else None):
                for fd, _ in events:
                    os.read(fd, 4096) if fd == self._wake_fds[0] else self._control.connection.read()
            elif self._queued_imports:
                self._preload(*self._queued_imports.popitem())
            else:
                self._add_spares()

    def _add_spares(self) -> None:
        most = SPARES_MAX if self._last_was_one_shot else ACTOR_SPARES_MAX
        wanted = 0 if self._is_unusable else min(most, max(1, self._assigned_count))
        if not self._has_rehearsed and self._assigned_count > _FORKS_BEFORE_REHEARSAL:
            self._has_rehearsed = True
            self._prepare(False)
        try:
            # A caller waits for each actor, whereas a sweep keeps the cores busy and gains from a long row.
            self._fork_spares(wanted - len(self._spares), _FORKING_S_MAX if self._last_was_one_shot else 0)
            self._wants_spare = len(self._spares) < wanted
        except OSError:
            self._wants_spare = False  # A request will meet the same error, and report it.

    def _on_sigterm(self, *_: object) -> None:
        # An engine signals every process at once, and the workers are to have their grace.
        if not self._workers or os.getppid() != self._daemon_pid:
            self._leave()

    def _leave(self) -> NoReturn:
        if os.getpid() == self._pid:
            kill_descendants()
            atexit._run_exitfuncs()
        os._exit(0)

    def _on_sigchld(self, *_: object) -> None:
        self._child_ended = True

    def _reap(self) -> None:
        if self._child_ended:
            self._child_ended = False
            for pid, wait_status in self._reaper.reap():
                if pid in self._workers:
                    self._control.send(protocol.Exited(self._workers.pop(pid), wait_status))
                elif any(pid == spare_pid for spare_pid, _ in self._spares):
                    self._drop_spares()

    def _mark_unusable(self, kind: str | None, reason: str) -> None:
        self._is_unusable = True
        self._drop_spares()
        self._control.send(protocol.Unusable(kind, reason))

    # Importing

    def _preload(self, kind: str, names: Iterable[str]) -> None:
        wanted = [name for name in names if name not in self._tried and name not in sys.modules]
        if self._is_unusable or not wanted:
            return
        self._tried.update(wanted)
        guard.stop_watching()
        changes = self._import_all(wanted)
        specs = imports.recorder.take()
        preloaded.add(specs, changes, randomness.users)
        guard.watch_imports()
        if not specs:
            return
        self._drop_spares()
        self._wants_spare, self._has_rehearsed = True, False
        self._freshness.add(specs)
        self._suited.clear()
        if edited := next((spec for spec in specs if not imports.is_installed(spec)), None):
            self._mark_unusable(
                kind, f"a library that it uses imports {edited.origin or edited.name}, which is not installed"
            )
        elif own_children(apart_from=self._reaper.living):
            self._mark_unusable(kind, "its imports start a process, which all forks would share")
        elif hazard := fork_safety.find_hazard():
            self._mark_unusable(kind, hazard)

    def _import_all(self, names: list[str]) -> list[PackageChange]:
        # With this, torch asks NVML rather than CUDA whether there is a GPU, which leaves forks usable.
        asks_nvml = _NVML_CHECK not in os.environ
        os.environ.setdefault(_NVML_CHECK, "1")
        imports.recorder.on_import = self._between_imports
        gc.disable()
        effects = SideEffects(self._read_settings)
        with randomness.watching(), preloaded.recording(effects):
            for name in names:
                # A failure is for the worker to meet, and to report, when it imports the module itself.
                with contextlib.suppress(Exception, SystemExit):
                    if name not in sys.modules and _may_preload(name):
                        importlib.import_module(name)
        gc.freeze()  # First, or the next allocation would walk all that was imported.
        gc.enable()
        imports.recorder.on_import = None
        if asks_nvml:
            os.environ.pop(_NVML_CHECK, None)
        sys.stdout.flush()  # Or every child would print it again.
        sys.stderr.flush()
        return effects.changes

    def _between_imports(self) -> None:
        self._reap()  # Imports take seconds, and a death must not wait.
        randomness.sweep()

    # Forking

    def _on_fork(self, request: protocol.Fork) -> None:
        if not self._is_unusable and (change := self._freshness.find_change()):
            self._mark_unusable(None, change)
        modules = assignments.modules_of(request.preload)
        self._preload(request.kind, [*self._queued_imports.pop(request.kind, ()), *modules])
        read = preloaded.readers.keys() & request.worker_env.keys()
        may_not_suit = len(modules) < len(request.preload) or preloaded.has_side_effects
        if self._is_unusable:
            pass
        elif may_not_suit and (found := self._find_unsuitable(request)):
            self._control.send(protocol.Unsuitable(request.worker, found[0], sorted(found[1])))
        elif differing := [name for name in read if os.environ.get(name) != request.worker_env[name]]:
            self._control.send(protocol.Mismatched(request.worker, differing))
        else:
            try:
                self._assign(request)
            except OSError as error:
                self._control.send(protocol.Declined(request.worker, f"the fork failed: {error}"))
        for fd in request.fds:
            os.close(fd)

    def _find_unsuitable(self, request: protocol.Fork) -> tuple[str, set[str]] | None:
        read = [f"{name}={value}" for name, value in request.worker_env.items() if preloaded.readers_of(name)]
        key = (*request.preload, "", *read)
        if key in self._suited:
            return None
        if not (found := preloaded.find_unsuitable(request.preload, request.worker_env)):
            self._suited.add(key)
        return found

    def _assign(self, request: protocol.Fork) -> None:
        if not self._spares:
            self._fork_spares(1, unrelated_fds=request.fds)
        pid, line = self._spares.popleft()
        self._assigned_count += 1
        self._last_was_one_shot = request.is_one_shot
        # A row of forks would hold up an actor's caller, so each of those spares is replaced at once.
        self._wants_spare = len(self._spares) < _SPARES_MIN or not request.is_one_shot
        try:
            line.sendmsg([pack(request.worker_env)], [(*_RIGHTS, _FDS.pack(*request.fds))], _SEND_FLAGS)
        finally:
            line.close()
        self._workers[pid] = request.worker
        self._control.send(protocol.Forked(request.worker, pid))
        if not request.is_one_shot and request.kind not in self._listed_kinds:
            self._listed_kinds.add(request.kind)
            imports.list_folders(request.kind)

    def _drop_spares(self) -> None:
        while self._spares:
            self._spares.pop()[1].close()  # At which it exits.

    def _fork_spares(self, count: int, for_s: float = 0, unrelated_fds: Sequence[int] = ()) -> None:
        """Fork up to `count`, and stop once `for_s` is over. Each raises `_Assigned` once it has work.

        Signals are blocked, since a worker may be told to stop before it has reset the handlers.
        """
        until_s = time.thread_time() + for_s
        mask = _signal.pthread_sigmask(_signal.SIG_BLOCK, self._signal_handlers)
        # Unless a library has made an event loop on import, the child has only our connection to drop.
        forks.is_skipped = vars(asyncio.events)["_event_loop_policy"] is None
        try:
            for _ in range(count):
                ours, theirs = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
                try:
                    if not (pid := fork_safety.fork()):
                        self._live_as_spare(theirs, [ours.detach(), *unrelated_fds], mask, not unrelated_fds)
                finally:
                    theirs.close()
                self._reaper.living.add(pid)
                self._spares.append((pid, ours))
                if time.thread_time() >= until_s:
                    return
        finally:
            if os.getpid() == self._pid:
                forks.is_skipped = False
                _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)

    def _live_as_spare(
        self, line: _socket.socket, fds: list[int], mask: set[int], is_early: bool
    ) -> NoReturn:
        try:
            gc.freeze()  # A collection, or the search for open files on exit, would copy the template's.
            forks.is_skipped = False
            signal.set_wakeup_fd(-1)
            for number in self._signal_handlers:
                _signal.signal(number, _signal.SIG_DFL)
            _signal.pthread_sigmask(_signal.SIG_SETMASK, mask)
            self._control.connection.abandon()
            for _, other in self._spares:
                other.close()
            for fd in (*fds, *self._wake_fds):
                os.close(fd)
            linux.set_process_name("actorrt-spare")
            linux.signal_on_parent_death(signal.SIGKILL, self._pid)
            linux.become_subreaper()
            os.setsid()
            fork_safety.reseed()
            fork_safety.disarm_exit_handlers()
            # Not beside a lone actor, where the pages that this copies would only take memory.
            if is_early and not self._last_was_one_shot and self._assigned_count > 1:
                self._prepare(True)
            control = self._await_work(line)
        except BaseException:
            os._exit(1)
        raise _Assigned(control)

    def _await_work(self, line: _socket.socket) -> DaemonConnection:
        variables, [(_, _, fds)], _, _ = line.recvmsg(_WORKER_ENV_BYTES_MAX, _socket.CMSG_LEN(_FDS.size))
        stdout, stderr, control = _FDS.unpack(fds)
        for fd, target in ((stdout, 1), (stderr, 2)):
            os.dup2(fd, target)
            os.close(fd)
        os.set_inheritable(control, False)
        os.chdir(self._cwd)  # Again, as it may have been deleted and made anew.
        for name, value in unpack(variables).items():  # `update` would copy the pages of `abc`.
            os.environ[name] = value
        return DaemonConnection(socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, control))


def _may_preload(name: str) -> bool:
    package, _, _ = name.partition(".")
    if package == "__main__" or name.endswith(".__main__"):
        return False
    spec = imports.spec_of(package) or importlib.util.find_spec(package)
    return spec is not None and imports.is_installed(spec)
