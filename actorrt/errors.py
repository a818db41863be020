"""The errors that the runtime raises."""

from typing import Any


class ActorrtError(Exception):
    """The base class of actorrt's own errors. A wrong argument raises `TypeError` or `ValueError` instead."""


class ActorDied(ActorrtError):
    """The process of an actor or a task ended, or became unreachable, before it answered.

    The call may have run. The message includes the last lines that the process wrote to stderr.

    Attributes:
        actor: Which actor died.
        signal: The signal that killed the process, if one did.
        exit_code: The process's exit code, if it exited.
        restarting: Whether the actor is being restarted, so that later calls can succeed.
        rank: In a group, the rank of the member that ended first.
    """

    def __init__(
        self,
        message: str,
        *,
        actor: str = "",
        signal: int | None = None,
        exit_code: int | None = None,
        restarting: bool = False,
    ) -> None:
        super().__init__(message)
        self.actor = actor
        self.signal = signal
        self.exit_code = exit_code
        self.restarting = restarting
        self.rank: int | None = None
        self._blameless = False  # Its node was drained, stopped or lost, or its template died.


class Unschedulable(ActorrtError):
    """A request for resources can never be met.

    Either no node could ever fit it, or the program itself holds the resources while it waits for them.
    """


class Deadlock(ActorrtError):
    """Actors wait for each other in a cycle, and this call was failed so that the others can continue."""


class Backlogged(ActorrtError):
    """Too much data is waiting to be processed, so a new call or task was refused.

    The limit is `ACTORRT_MAX_BACKLOG_BYTES`, 1 GiB by default. It applies to the unanswered calls to each
    actor, and to the arguments of all waiting tasks. Await some results before you send more.
    """


class ObjectLost(ActorrtError):
    """A shared value or a large result is gone: it was freed, or its creator or its node has ended."""


class AuthenticationError(ActorrtError):
    """This process and the cluster have different tokens. Set `ACTORRT_TOKEN` to the cluster's."""


class RemoteError(ActorrtError):
    """Stands for an exception from a worker that cannot be raised here as its own type.

    Either this process cannot rebuild the exception, or it would disturb the caller's control flow, as
    `CancelledError`, `KeyboardInterrupt` and `StopIteration` would.

    Attributes:
        type_name: The name of the original exception's type.
        message: Its message.
        traceback: Its traceback, as text.
    """

    def __init__(self, type_name: str, message: str, traceback: str) -> None:
        super().__init__(f"{type_name}: {message}")
        self.type_name = type_name
        self.message = message
        self.traceback = traceback

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.type_name, self.message, self.traceback), self.__dict__


class CommandFailed(ActorrtError):
    """The command of a trial or a replica could not start, or has ended badly."""

    _hides_traceback = True  # Its frames would be ours, and not the command's.
