"""What a worker's process knows of itself. In a caller, `begin` is None."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from actorrt.wire.schemas import bare_status

if TYPE_CHECKING:
    from actorrt.actors.client.handle import ActorHandle
    from actorrt.node.daemon_connection import Control
    from actorrt.node.protocol import Begin, Ready

begin: Begin | None = None
ready: Ready | None = None
pid: int | None = None
control: Control | None = None
on_sigterm: Callable[[], None] | None = None  # In place of exiting, unless the SIGTERM is its daemon's.
on_given_up: Callable[[], None] | None = None  # When the head says that it takes this worker for dead.
count_served: Callable[[], int | None] = int  # Of calls. None while a reply is still on its way.
# In a run's controller, of records. None if it may act without any word from its ranks or its caller.
count_run_events: Callable[[], int | None] | None = None
exits_fully = False  # Through the interpreter's own shutdown, as a script expects.
knows_of_preemption = False  # Whether the user's code has seen `context().preempting` true.


def current_actor() -> ActorHandle[Any]:
    """The handle of the actor that this process hosts."""
    from actorrt.actors.client.handle import handle_for

    if begin is None or ready is None:
        raise RuntimeError("This process hosts no actor.")
    status = bare_status(begin.actor_id, "alive", begin.incarnation, begin.node_id)
    status["local_address"], status["address"] = ready
    return handle_for(begin.spec["interface"], status)


def would_wait_on_itself(actor_id: str) -> bool:
    is_own = begin is not None and begin.actor_id == actor_id
    return is_own and os.getpid() == pid and threading.current_thread() is threading.main_thread()
