"""A template: a process that imports, and otherwise only forks."""

import atexit
import contextlib
import gc
import importlib
import importlib.util
import os
import select
import signal
import socket
import sys
from collections.abc import Iterable
from typing import NoReturn

from actorrt import linux
from actorrt.node import after_fork, environment, fork_safety, imports, protocol
from actorrt.node.control import Control
from actorrt.node.freshness import Freshness
from actorrt.node.reaper import Reaper, kill_descendants

_NVML_CHECK = "PYTORCH_NVML_BASED_CUDA_CHECK"


class Template:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._pid = os.getpid()
        self._reaper = Reaper()
        self._workers: dict[int, str] = {}
        self._lessons: dict[str, list[str]] = {}
        self._tried: set[str] = set()
        self._freshness = Freshness()
        self._spoiled = False
        self._child_ended = False
        self._wake_fds = os.pipe()
        self._signal_handlers = {signal.SIGCHLD: self._on_sigchld, signal.SIGTERM: self._leave}

    def serve(self) -> Control:
        """Fork on request until the daemon hangs up. In each child, return its own control line."""
        linux.set_process_name("actorrt-templ")
        os.set_blocking(self._wake_fds[1], False)
        signal.set_wakeup_fd(self._wake_fds[1], warn_on_full_buffer=False)
        for number, handler in self._signal_handlers.items():
            signal.signal(number, handler)
        poller = select.poll()
        for fd in (self._wake_fds[0], self._control.connection.fileno()):
            poller.register(fd, select.POLLIN)
        while not self._control.connection.closed:
            self._reap()
            if self._control.inbox:
                message = self._control.inbox.popleft()
                if isinstance(message, protocol.Learn):
                    self._lessons.setdefault(message.kind, []).extend(message.modules)
                elif isinstance(message, protocol.Fork) and (control := self._on_fork(message)):
                    return control
            elif events := poller.poll(0 if self._lessons else None):
                for fd, _ in events:
                    os.read(fd, 4096) if fd == self._wake_fds[0] else self._control.connection.read()
            else:
                self._preload(*self._lessons.popitem())
        return self._leave()

    def _leave(self, *_: object) -> NoReturn:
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
                self._control.send(protocol.Exited(self._workers.pop(pid), wait_status))

    def _spoil(self, kind: str | None, reason: str) -> None:
        self._spoiled = True
        self._control.send(protocol.Spoiled(kind, reason))

    # Importing

    def _preload(self, kind: str, names: Iterable[str]) -> None:
        wanted = [name for name in names if name not in self._tried and name not in sys.modules]
        if self._spoiled or not wanted:
            return
        self._tried.update(wanted)
        self._import_all(wanted)
        specs = imports.recorder.take()
        if not specs:
            return
        self._freshness.add(specs)
        packages = {spec.name.partition(".")[0] for spec in specs}
        environment.preloaded_packages.update(packages - sys.stdlib_module_names - {"actorrt"})
        if edited := next((spec for spec in specs if not imports.is_installed(spec)), None):
            self._spoil(
                kind, f"a library that it uses imports {edited.origin or edited.name}, which is not installed"
            )
        elif linux.child_pids() - self._reaper.living:
            self._spoil(kind, "its imports start a process, which all forks would share")
        elif hazard := fork_safety.find_hazard():
            self._spoil(kind, hazard)
        gc.freeze()

    def _import_all(self, names: list[str]) -> None:
        # With this, torch asks NVML rather than CUDA whether there is a GPU, which leaves forks usable.
        asks_nvml = _NVML_CHECK not in os.environ
        os.environ.setdefault(_NVML_CHECK, "1")
        imports.recorder.on_import = self._reap  # Imports take seconds, and a death must not wait.
        gc.disable()
        with environment.recording_reads():
            for name in names:
                # A failure is for the worker to meet, and to report, when it imports the module itself.
                with contextlib.suppress(Exception, SystemExit):
                    if name not in sys.modules and _may_preload(name):
                        importlib.import_module(name)
        gc.enable()
        imports.recorder.on_import = None
        if asks_nvml:
            os.environ.pop(_NVML_CHECK, None)
        sys.stdout.flush()  # Or every child would print it again.
        sys.stderr.flush()

    # Forking

    def _on_fork(self, request: protocol.Fork) -> Control | None:
        if not self._spoiled and (change := self._freshness.find_change()):
            self._spoil(None, change)
        self._preload(request.kind, [*self._lessons.pop(request.kind, ()), *request.preload])
        if not self._spoiled:
            read = environment.read_by_imports.intersection(request.worker_env)
            if differing := [name for name in read if os.environ.get(name) != request.worker_env[name]]:
                self._control.send(protocol.Mismatched(request.worker, differing))
            elif self._fork(request.worker) == 0:
                return self._become_worker(request)
        for fd in request.fds:
            os.close(fd)
        return None

    def _fork(self, worker: str) -> int | None:
        try:
            pid = fork_safety.fork()
        except OSError as error:
            self._control.send(protocol.Declined(worker, f"the fork failed: {error}"))
            return None
        if pid:
            self._reaper.living.add(pid)
            self._workers[pid] = worker
            self._control.send(protocol.Forked(worker, pid))
        return pid

    def _become_worker(self, request: protocol.Fork) -> Control:
        signal.set_wakeup_fd(-1)
        for number in self._signal_handlers:
            signal.signal(number, signal.SIG_DFL)
        linux.signal_on_parent_death(signal.SIGKILL, self._pid)
        linux.become_subreaper()
        os.setsid()
        stdout, stderr, control = request.fds
        os.dup2(stdout, 1)
        os.dup2(stderr, 2)
        for fd in (stdout, stderr, *self._wake_fds):
            os.close(fd)
        os.environ.update(request.worker_env)
        after_fork.reseed()
        after_fork.disarm_exit_handlers()
        return Control(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM, 0, control))


def _may_preload(name: str) -> bool:
    package, _, _ = name.partition(".")
    if package == "__main__" or name.endswith(".__main__"):
        return False
    spec = imports.spec_of(package) or importlib.util.find_spec(package)
    return spec is not None and imports.is_installed(spec)
