"""Makes `context().preempting` the same on all ranks of a group after a commit, so they save together."""

import os
import time

from actorrt.actors import worker_state
from actorrt.node import signals

_HIDDEN_S = 5.0  # A later warning waits for the next commit, but not for long, as there may be none.


def is_warned() -> bool:
    return signals.is_pending(signals.PREEMPTING)


def agree(*, is_group_warned: bool) -> None:
    worker_state.warning_hidden_until_s = 0.0 if is_group_warned else time.monotonic() + _HIDDEN_S
    if is_group_warned and not is_warned():
        os.kill(os.getpid(), signals.PREEMPTING)
