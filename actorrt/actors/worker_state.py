"""What this process knows of itself as a worker. In a caller, `setup` is None."""

from __future__ import annotations

import os
import sys
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from actorrt.node.daemon_connection import DaemonConnection
    from actorrt.node.protocol import Ready, WorkerSetup

first_argv = sys.argv[:]  # Workers begin with these, and later changes travel as a setting.
is_worker = False  # True in a template too.
setup: WorkerSetup | None = None
ready: Ready | None = None
pid: int | None = None
control: DaemonConnection | None = None
on_sigterm: Callable[[], None] | None = None  # In place of exiting, unless the SIGTERM is its daemon's.
on_given_up: Callable[[], None] | None = None  # When the head says that it takes this worker for dead.
count_served: Callable[[], int | None] = int  # Of calls. None while a reply is still on its way.
# In a run's controller, of records. None if it may act without any word from its ranks or its caller.
count_run_events: Callable[[], int | None] | None = None
exits_fully = False  # Through the interpreter's own shutdown, as a script expects.
has_outlived_sigterm = False  # Whether a lone trial was sent SIGTERM, and then warned.
knows_of_preemption = False  # Whether the user's code has seen `context().preempting` true.
warning_hidden_until_s = 0.0  # A `Replica` shows a warning to all ranks of its group at the same step.


def would_wait_on_itself(actor_id: str) -> bool:
    is_own = setup is not None and setup.actor_id == actor_id
    return is_own and os.getpid() == pid and threading.current_thread() is threading.main_thread()
