"""The start of a template and of a cold worker, which is one path so that they cannot differ."""

import gc
import importlib
import importlib.util
import io
import os
import resource
import signal
import socket
import sys

from actorrt._util import linux
from actorrt.node import imports, protocol, signals
from actorrt.node.daemon_connection import DaemonConnection
from actorrt.node.env import hash_seed

_WORKER_ENTRY = "actorrt.actors.worker.entry"  # By name, since it belongs to a higher layer.


def main() -> None:
    os.setsid()  # Some builds of Python cannot ask posix_spawn for this.
    gc.disable()  # Nothing that is imported here becomes garbage.
    hash_seed.hide()
    os.set_inheritable(protocol.CONTROL_FD, False)
    daemon_pid = os.getppid()
    control = DaemonConnection(socket.socket(fileno=protocol.CONTROL_FD))
    entry = importlib.import_module(_WORKER_ENTRY)
    entry.warm_up()
    from actorrt.node.template.fork_server import Template

    config = first = control.receive()
    if isinstance(first, protocol.Keep):
        from actorrt.node.kept import template as kept

        config = control.receive()
    assert isinstance(config, protocol.Configure)
    linux.become_subreaper()
    linux.signal_on_parent_death(signal.SIGTERM if config.is_template else signal.SIGKILL, daemon_pid)
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (config.descriptor_limit, hard_limit))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    if config.env is not None:
        os.environ.clear()
        os.environ.update(config.env)
    os.chdir(config.cwd)
    sys.path[:] = config.path
    sys.argv[:] = config.argv
    importlib.util.find_spec("actorrt_has_no_such_module")  # Lists the path's folders once for all forks.
    for folder in sys.path:
        imports.is_installed_file(os.path.join(folder, "_"))  # And resolves their links.
    imports.recorder.install()
    gc.freeze()
    gc.enable()
    if config.is_template:  # `serve` returns only in a forked worker.
        hooks = entry.prepare, entry.read_settings
        if isinstance(first, protocol.Keep):
            control = kept.serve(control, first, *hooks)
        else:
            control = Template(control, *hooks).serve()
    entry.main(control)


def main_in_fork(stdout_fd: int, stderr_fd: int, control_fd: int) -> None:
    """Run `main` in the fork of an interpreter that has only imported, as if a daemon had spawned it."""
    fds = os.open(os.devnull, os.O_RDWR), stdout_fd, stderr_fd, control_fd
    for target, fd in enumerate(fds):
        os.dup2(fd, target)
    for name in os.listdir("/proc/self/fd"):
        if int(name) >= len(fds):
            os.closerange(int(name), int(name) + 1)
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        _reopen_stream(fd, name)
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, signals.BLOCKED_AT_START)
    main()


def _reopen_stream(fd: int, name: str) -> None:
    """The old one remembers what kind of file it was opened on."""
    old = getattr(sys, name)
    raw = io.FileIO(fd, old.mode, closefd=False)
    raw.name = old.name
    buffer = raw if isinstance(old.buffer, io.FileIO) else type(old.buffer)(raw)
    by_line = fd == 2 and not old.write_through
    new = io.TextIOWrapper(buffer, old.encoding, old.errors, "\n", by_line, old.write_through)
    vars(new)["mode"] = old.mode
    vars(sys).update({name: new, f"__{name}__": new})
