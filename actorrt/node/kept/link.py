"""The daemon's side: it gets a template from a kept one if it can, and has it kept at the end."""

import contextlib
import hashlib
import os
import signal
import socket
from collections.abc import Callable

from actorrt._util import linux
from actorrt.node import protocol, signals
from actorrt.node.child_processes import Channels, ChildProcesses
from actorrt.node.env import hash_seed, keep_warm
from actorrt.node.kept import records
from actorrt.node.reaper import is_kept, send_signal
from actorrt.version import __version__
from actorrt.wire.codec import Message
from actorrt.wire.frames import pack
from actorrt.wire.schemas import Profile

_JOB_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID")  # Not every site gives a job its own cgroup.


class KeptLink:
    """One template that is to be kept: a clone, or else a fresh interpreter."""

    def __init__(
        self,
        children: ChildProcesses,
        profile: Profile,
        left_out: frozenset[str],
        channels: Channels,
        on_exit: Callable[[int], None],
        refusers: set[int],
    ) -> None:
        """`refusers` are the kept templates that have turned out to be of no use to this session."""
        self._children = children
        self._control = channels.control
        self._refusers = refusers
        self._pid: int | None = None
        self._wait_status: int = signal.SIGKILL  # Unless a clone's parent lives to tell.
        request = protocol.Keep(
            records.own_folder(),
            _identity(profile, left_out, children.descriptor_limit),
            keep_warm.seconds(profile["env"]),
            profile["program"],
            profile.get("argv", [profile["program"]]),
            profile["env"],
        )
        channels.send(request)
        channels.control.on_close = self._on_close
        self._source = self._ask_for_clone(request, channels.child_fds)
        if self._source:
            self._key = children.add_foreign(on_exit)
        else:
            self._key = self._pid = children.start(profile, channels, on_exit, worker_env=None)

    @property
    def was_refused(self) -> bool:
        return self._pid is None

    def _ask_for_clone(self, request: protocol.Keep, fds: list[int]) -> records.Record | None:
        """The records only guide the choice. The clone checks for itself, and ends if it does not fit."""
        fitting = [
            it
            for it in records.offered(request.folder)
            if it.identity == request.identity and it.pid not in self._refusers
            if it.digest == it.reads.digest(request.env, request.argv)
        ]
        fitting.sort(key=lambda it: (it.program == request.program, it.module_count, it.start_ticks))
        for record in reversed(fitting):
            with contextlib.suppress(OSError), records.connect(request.folder, record) as line:
                if not linux.is_stopped(record.pid):
                    socket.send_fds(line, [pack(request.seconds)], fds, socket.MSG_NOSIGNAL)
                    for fd in fds:
                        os.close(fd)
                    return record
        return None

    def on_message(self, message: Message) -> None:
        match message:
            case protocol.Cloned(pid):
                self._pid = pid
            case protocol.CloneEnded(wait_status):
                self._wait_status = wait_status

    def release(self) -> None:
        """Have it hang up, and stay if that is of use."""
        if self._pid is None:
            self._control.close()
        else:
            send_signal(self._pid, signals.KEEP)

    def _on_close(self, _: Exception | None) -> None:
        if self._source and self.was_refused:
            self._refusers.add(self._source.pid)
        if self._source or (self._pid and is_kept(self._pid)):  # Any other is reaped.
            self._children.let_go(self._key, self._wait_status)


def _identity(profile: Profile, left_out: frozenset[str], descriptor_limit: int) -> bytes:
    """All that a fresh interpreter would get from this daemon and profile, but for variables and arguments.

    A clone could set some of it, but libraries have used it by then. They size thread pools by the
    affinity, and keep paths in the working directory.
    """
    parts = (
        *(__version__, __file__, profile["executable"], profile.get("flags"), sorted(left_out)),
        *(profile["cwd"], os.path.realpath(profile["cwd"]), profile["path"]),
        hash_seed.variables(profile.get("hash_seed"), profile["env"]),
        *(descriptor_limit, linux.describe_inheritance(), *map(os.environ.get, _JOB_VARIABLES)),
    )
    return hashlib.sha256(pack(parts)).digest()
