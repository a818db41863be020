"""A template that stays when its daemon releases it, and the start of each of its clones."""

import contextlib
import importlib
import os
import signal
import socket
import sys
from typing import Any, NoReturn

from actorrt._util import linux
from actorrt.node import imports, protocol, signals
from actorrt.node.daemon_connection import DaemonConnection
from actorrt.node.kept import records
from actorrt.node.kept.inputs import Inputs
from actorrt.node.kept.native_reads import NativeReads
from actorrt.node.kept.server import KeptServer
from actorrt.node.reaper import kill_descendants, signal_parent
from actorrt.node.template import fork_safety
from actorrt.node.template.fork_server import Template
from actorrt.node.template.preloaded import preloaded
from actorrt.node.template.side_effects import PackageChange

_LAST_IMPORTS_S_MAX = 30  # The next program waits for them, so one that hangs must not last.
_STREAMS = (1, 2)


class _Cloned(BaseException):
    """Unwinds the kept template's stack in a clone."""

    def __init__(self, clone: "KeepableTemplate") -> None:
        self.clone = clone


def serve(control: DaemonConnection, request: protocol.Keep, *arguments: Any) -> DaemonConnection:
    """As `Template.serve`, for this program and for later ones. `arguments` are a `Template`'s."""
    try:  # Now, while its program can still be told.
        records.listen(request.folder).close()
    except OSError as error:
        _say_not_kept(f"It needs a socket in ACTORRT_HOME: {error}")
    records.remove(request.folder, os.getpid())
    template = KeepableTemplate(control, request, arguments, None)
    while True:
        try:
            return template.serve()
        except _Cloned as cloned:
            template = cloned.clone


def _say_not_kept(reason: str) -> None:
    print(f"actorrt cannot keep this template warm. {reason}", file=sys.stderr, flush=True)


class KeepableTemplate(Template):
    def __init__(
        self,
        control: DaemonConnection,
        request: protocol.Keep,
        arguments: tuple[Any, ...],
        source: "KeepableTemplate | None",
    ) -> None:
        """`source` is the kept template, if this is its clone."""
        super().__init__(control, *arguments)
        self._request = request
        self._arguments = arguments
        self._inputs: Inputs = source._inputs if source else Inputs(request.env)
        self._native_reads: NativeReads = source._native_reads if source else NativeReads(request.env)
        self._source_pid: int | None = source._pid if source else None
        self._inherited_count = len(sys.modules) if source else None
        if source:
            self._freshness, self._tried, self._suited = source._freshness, source._tried, source._suited
        self._stream_fds: dict[int, list[int]] = {}
        self._server: KeptServer | None = None
        self._released_line: socket.socket | None = None
        self._is_importing = self._holds_a_log = False
        self._signal_handlers[signals.KEEP] = self._on_released

    def _work(self) -> None:
        if self._source_pid:
            self._control.send(protocol.Cloned(os.getpid()))
        super()._work()
        if not self._released_line:
            return
        while self._queued_imports:  # What the last workers imported, the next program's will.
            self._preload(*self._queued_imports.popitem())
        is_of_use = self._server or len(sys.modules) != self._inherited_count
        if is_of_use and not (self._is_unusable or self._holds_a_log):
            server = self._offer()
            signal.alarm(0)
            self._forget_program()
            raise _Cloned(self._become_clone(*server.serve()))

    def _import_all(self, names: list[str]) -> list[PackageChange]:
        self._is_importing = True
        if self._released_line:
            self._offer()
        try:
            with self._inputs.recording():
                changes = super()._import_all(names)
        finally:
            self._is_importing = False
        # A library's log must be opened anew for each program, since it may be gone by then.
        if not self._holds_a_log and (paths := linux.files_open_for_writing(self._pid, "")):
            self._holds_a_log = True
            _say_not_kept(f"A library has opened {paths[0]} for writing as it was imported.")
        return changes

    def _leave(self) -> NoReturn:
        if self._server:
            self._server.remove()
        super()._leave()

    # The end of a program

    def _on_released(self, *_: object) -> None:
        """Use a copy of the socket: this may interrupt the connection, which also closes too early."""
        if not (self._released_line or (connection := self._control.connection).closed):
            self._released_line = socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
            self._offer() if self._is_importing else self._released_line.shutdown(socket.SHUT_RD)

    def _offer(self) -> KeptServer:
        """Listen, and only then hang up, so that a program which starts at once finds this template.

        The program that ends does not wait for imports. They go on, and the next one waits for what is left.
        """
        if self._server is None:
            if self._source_pid not in (None, *(it.pid for it in records.offered(self._request.folder))):
                self._leave()  # Its source was stopped or is stale, and this clone has the same imports.
            try:
                self._server = KeptServer(self._request.folder, self._request.seconds, self._describe)
            except OSError:
                self._leave()
            self._silence()
            assert self._released_line is not None
            self._released_line.shutdown(socket.SHUT_RDWR)
            self._released_line.close()
            signal.alarm(_LAST_IMPORTS_S_MAX)
        return self._server

    def _silence(self) -> None:
        """Let go of the daemon's pipes, and of the copies that libraries have made."""
        self._stream_fds = {stream: linux.descriptors_like(stream) for stream in _STREAMS}
        nothing = os.open(os.devnull, os.O_WRONLY)
        self._point_streams_at(nothing, nothing)
        os.close(nothing)

    def _point_streams_at(self, *targets: int) -> None:
        for stream, target in zip(_STREAMS, targets, strict=True):
            for fd in self._stream_fds[stream]:
                os.dup2(target, fd, inheritable=fd in _STREAMS)

    def _forget_program(self) -> None:
        """Keep of the program only what the imports depend on."""
        self._drop_spares()
        kill_descendants()
        signal.set_wakeup_fd(-1)
        for fd in self._wake_fds:
            os.close(fd)
        reads, request = self._inputs.reads(), self._request
        for name in os.environ.keys() - reads.select(os.environ).keys():
            linux.overwrite_variable(name)
            del os.environ[name]
        self._request = request._replace(env=reads.select(request.env), argv=request.argv[:] * reads.argv)
        request.env.clear()
        if not reads.argv:
            sys.argv[:] = request.argv[:] = []
        os.chdir("/")  # So that its disk can be unmounted.

    def _describe(self) -> records.Record:
        request, reads = self._request, self._inputs.reads()
        public = (it for it in preloaded.statements if "." not in it and not it.startswith("_"))
        return records.Record(
            self._pid,
            linux.start_ticks(self._pid) or 0,
            linux.pid_scope(),
            request.identity,
            reads,
            reads.digest(request.env, request.argv),
            request.program,
            self._cwd,
            [it for it in public if it in sys.modules and imports.is_library(it)],
            len(sys.modules),
            is_offered=True,
            ends_at_s=None,
        )

    # The start of a later one

    def _become_clone(self, stdout: int, stderr: int, control_fd: int) -> "KeepableTemplate":
        """A clone that does not fit ends, and its daemon then starts a fresh interpreter."""
        with contextlib.suppress(Exception, SystemExit):
            if self._inputs.find_change() or self._freshness.find_change(at_once=True):
                signal_parent(self._pid, signal.SIGTERM)
                os._exit(1)
            os.set_inheritable(control_fd, False)
            control = DaemonConnection(socket.socket(fileno=control_fd))
            if isinstance(request := control.receive(), protocol.Keep) and self._fits(request):
                self._point_streams_at(stdout, stderr)
                os.close(stdout)
                os.close(stderr)
                self._adopt(request)
                return KeepableTemplate(control, request, self._arguments, self)
        os._exit(1)

    def _fits(self, request: protocol.Keep) -> bool:
        own = self._describe()
        digest = own.reads.digest(request.env, request.argv)
        is_same = (request.identity, digest) == (own.identity, own.digest)
        return is_same and self._native_reads.switch_to(request.env)

    def _adopt(self, request: protocol.Keep) -> None:
        reads = self._inputs.reads()
        held = reads.select(request.env)
        os.environ.update({name: value for name, value in request.env.items() if name not in held})
        if not reads.argv:
            sys.argv[:] = request.argv
        os.chdir(self._cwd)
        importlib.invalidate_caches()
        fork_safety.disarm_exit_handlers()
