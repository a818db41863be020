"""The start of a private cluster: one interpreter becomes its keeper, its daemon and its first templates.

It imports what all of them need, and forks them before it has done anything else. So they share that time
and memory, and each then imports the rest of its own code beside the others.
"""

import importlib
import os
import signal
import sys
from typing import NoReturn

from actorrt._util import linux
from actorrt._util.startup import lasting_imports
from actorrt.node.env import hash_seed
from actorrt.node.reaper import kill_descendants
from actorrt.node.signals import STOP_NOW
from actorrt.node.template import bootstrap

_SHARED = ("uvloop", "actorrt.wire.listener", "actorrt.node.env.runtime_env")


def main() -> None:
    """Its arguments are the daemon's and the template's end of a control socket, for each template."""
    ends = list(map(int, sys.argv[2:]))
    with lasting_imports():
        for name in _SHARED:
            importlib.import_module(name)
    hash_seed.hide()
    signal.pthread_sigmask(signal.SIG_SETMASK, [STOP_NOW])  # Until the keeper can take its forks along.
    linux.become_subreaper()
    keeper_pid, (from_keeper, to_daemon) = os.getpid(), os.pipe()
    if daemon_pid := os.fork():
        signal.signal(STOP_NOW, _stop_early)
        _close(*ends, from_keeper)
        with lasting_imports():
            from actorrt.cluster import keeper
        keeper.main(keeper.WaitingDaemon(daemon_pid, to_daemon))

    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    linux.become_subreaper()
    templates = [_fork_template(*pair) for pair in zip(ends[::2], ends[1::2], strict=True)]
    os.dup2(from_keeper, 0)
    _close(from_keeper, to_daemon)
    with lasting_imports():
        from actorrt.cluster import keeper
        from actorrt.node.child_processes import Started

        importlib.import_module("actorrt.node.daemon")
    keeper.main_of_daemon(keeper_pid, [Started(*it) for it in templates])


def _stop_early(*_: object) -> NoReturn:
    kill_descendants()
    os._exit(0)


def _fork_template(daemon_end: int, template_end: int) -> tuple[int, int, int, int]:
    (stdout, template_stdout), (stderr, template_stderr) = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        bootstrap.main_in_fork(template_stdout, template_stderr, template_end)
    os.set_inheritable(daemon_end, False)
    _close(template_end, template_stdout, template_stderr)
    return pid, stdout, stderr, daemon_end


def _close(*fds: int) -> None:
    for fd in fds:
        os.close(fd)
