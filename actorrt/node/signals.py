"""The signals that actorrt's own processes send each other, so that SIGTERM can mean "save and leave"."""

import signal

STOP_NOW = signal.SIGUSR2  # To a keeper, head or daemon: end without a drain.
STILL_DRAINING = signal.SIGUSR1  # From a daemon to its keeper.
KEEP = signal.SIGRTMIN + 4  # From a daemon to a template: hang up, and stay for later programs.

# A worker keeps these two blocked and only looks whether they are pending, so they interrupt nothing.
PREEMPTING = signal.SIGRTMIN + 2
DISMISSED = signal.SIGRTMIN + 3  # The SIGTERM that follows is its daemon's order, and no notice.
BLOCKED_AT_START = (PREEMPTING, DISMISSED)

DUMP_STACKS = signal.SIGURG  # It is ignored by default, so it cannot kill a process that lacks the handler.


def is_pending(number: int) -> bool:
    return number in signal.sigpending()


def reset_for_exec() -> None:
    """Undo what Python ignores and what a worker blocks, because a program would inherit both."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
