"""The errors that the runtime raises."""

from typing import Any


class ActorrtError(Exception):
    """Base of every error that actorrt raises on its own behalf."""


class ActorDied(ActorrtError):
    """An actor's process ended, or the link to it was lost, before it answered."""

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
        self.rank: int | None = None  # In a group, of the member that ended first.
        self._blameless = False  # Its node was drained, stopped or lost, or its template died.


class Unschedulable(ActorrtError):
    """No node could ever fit the request."""


class Deadlock(ActorrtError):
    """This call is one of a cycle of calls that wait for each other, of which none could finish."""


class Backlogged(ActorrtError):
    """Too many bytes of calls to one actor are still unanswered."""


class ObjectLost(ActorrtError):
    """A shared value was freed, or its creator or its node died."""


class AuthenticationError(ActorrtError):
    """The two ends of a connection do not hold the same token."""


class RemoteError(ActorrtError):
    """An exception from another process that cannot be rebuilt in this one."""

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
