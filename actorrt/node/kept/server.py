"""A kept template between programs: it waits on its socket, and forks a clone for each daemon that asks."""

import atexit
import contextlib
import os
import select
import signal
import socket
import time
from collections.abc import Callable

from actorrt._util import linux
from actorrt.node import protocol
from actorrt.node.daemon_connection import DaemonConnection
from actorrt.node.kept import records
from actorrt.node.reaper import KEPT_PROCESS_NAME, Reaper, is_kept, kill_descendants, send_signal
from actorrt.node.template import fork_safety
from actorrt.wire.frames import unpack

KEPT_MAX = 12  # Idle ones, for each home and host.
_REQUEST_S_MAX = 5.0
_CHECK_S = 5.0  # Whether its record was deleted, after which nobody could use it or stop it.


class KeptServer:
    """It outlives its clones, since it reaps their orphans, and its exit handlers may delete their files."""

    def __init__(self, folder: str, seconds: float, describe: Callable[[], records.Record]) -> None:
        """From now on daemons can connect, although they get their clones only in `serve`."""
        self._folder = folder
        self._seconds = seconds
        self._describe = describe
        self._listener = records.listen(folder)
        self._reaper = Reaper()
        self._is_offered = True
        self._idle_since_s = time.monotonic()
        self._controls: dict[int, int] = {}  # By a clone's pid: our copy of its socket to its daemon.
        linux.signal_on_parent_death(0, os.getppid())
        linux.set_process_name(KEPT_PROCESS_NAME)
        self._record()

    def serve(self) -> list[int]:
        """Returns only in a clone, with its stdout, stderr and control socket."""
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.signal(signal.SIGTERM, self._withdraw)
        with contextlib.suppress(OSError):
            self._record()  # It may have imported more by now.
        self._end_surplus()
        while self._is_offered or self._reaper.living or self._controls:
            ready = self._wait(woken)
            self._follow_clones(ready)
            if self._listener.fileno() in ready and (fds := self._accept()) and self._fork(fds):
                signal.set_wakeup_fd(-1)
                for fd in (woken, wake, self._listener.detach(), *self._controls.values()):
                    os.close(fd)
                return fds
            if not self._is_offered or self._seconds_left() == 0 or not records.is_listed(self._folder):
                self._withdraw()
                self._listener.close()
        kill_descendants()
        self.remove()
        atexit._run_exitfuncs()
        os._exit(0)

    def remove(self) -> None:
        records.remove(self._folder, os.getpid())

    def _withdraw(self, *_: object) -> None:
        self._is_offered = False

    def _seconds_left(self) -> float | None:
        if self._controls or not self._is_offered:
            return None
        return max(0, self._idle_since_s + self._seconds - time.monotonic())

    def _record(self) -> None:
        self._recorded = self._is_offered, self._idle_since_s, bool(self._controls)
        left_s = self._seconds_left()
        ends_at_s = None if left_s is None else time.time() + left_s
        records.write(
            self._folder, self._describe()._replace(is_offered=self._is_offered, ends_at_s=ends_at_s)
        )

    def _end_surplus(self) -> None:
        idle = [(it.ends_at_s, it.pid) for it in records.running(self._folder) if it.ends_at_s]
        for _, pid in sorted(it for it in idle if it[1] != os.getpid())[: 1 - KEPT_MAX]:
            send_signal(pid, signal.SIGTERM)

    def _wait(self, woken: int) -> set[int]:
        if self._recorded != (self._is_offered, self._idle_since_s, bool(self._controls)):
            with contextlib.suppress(OSError):
                self._record()
        poller = select.poll()
        for fd in self._controls.values():
            poller.register(fd, select.POLLHUP)
        for fd in {woken, self._listener.fileno()} - {-1}:
            poller.register(fd, select.POLLIN)
        left_s = self._seconds_left()
        ready = {fd for fd, _ in poller.poll(1000 * (_CHECK_S if left_s is None else min(left_s, _CHECK_S)))}
        if woken in ready:
            os.read(woken, 4096)
        return ready

    def _accept(self) -> list[int]:
        with contextlib.suppress(OSError), self._listener.accept()[0] as line:
            line.settimeout(_REQUEST_S_MAX)
            if linux.peer_user(line) == os.geteuid():
                seconds, fds, _, _ = socket.recv_fds(line, 64, 3)
                self._seconds = unpack(seconds)
                return fds
        return []

    def _fork(self, fds: list[int]) -> bool:
        """Returns whether this is the clone. If the fork fails, the daemon sees its socket close."""
        with contextlib.suppress(OSError):
            if not (pid := fork_safety.fork()):
                linux.set_process_name("actorrt-templ")
                return True
            self._reaper.living.add(pid)
            self._controls[pid] = fds.pop()
        for fd in fds:
            os.close(fd)
        return False

    def _follow_clones(self, hung_up: set[int]) -> None:
        for pid, wait_status in self._reaper.reap():
            self._hang_up(pid, wait_status)
        for pid in [pid for pid, fd in self._controls.items() if fd in hung_up]:
            if pid in self._reaper.living and not is_kept(pid):  # Its daemon is gone, and it may be busy.
                send_signal(pid, signal.SIGKILL)
            self._hang_up(pid, None)

    def _hang_up(self, pid: int, wait_status: int | None) -> None:
        """A daemon takes its template for ended when this copy is closed too."""
        if pid in self._controls:
            control = DaemonConnection(socket.socket(fileno=self._controls.pop(pid)))
            if wait_status is not None:
                control.send(protocol.CloneEnded(wait_status))
            control.connection.close()
            self._idle_since_s = time.monotonic()
