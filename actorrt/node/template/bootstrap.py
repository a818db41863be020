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
from actorrt.node import imports, protocol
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
    config = control.receive()
    assert isinstance(config, protocol.Configure)
    linux.become_subreaper()
    linux.signal_on_parent_death(signal.SIGTERM if config.is_template else signal.SIGKILL, daemon_pid)
    hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (config.descriptor_limit, hard_limit))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)

    entry = importlib.import_module(_WORKER_ENTRY)
    entry.warm_up()
    from actorrt.node.template.fork_server import Template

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
        control = Template(control, entry.prepare, entry.read_settings).serve()
    entry.main(control)
