"""How replica groups agree on which of their exchanges count: the messages, and a rank's part.

A *quorum* is a set of replica groups that train together. Its ranks make *exchanges*: any number of
all-reduces, and then a last, small one among all of them. A rank joins that one only when it has the other
results. So once any rank has the last result, every rank can commit: it lacks at most that result, which the
controller passes on.
"""

import threading
from typing import NamedTuple


class Call(NamedTuple):
    """A rank's request for a quorum."""

    step: int
    iteration: int
    has_model: bool  # False until its first exchange has counted.
    admits: bool  # Whether it is at a point where it can hand its state to a new group.
    restores: bool  # Whether it takes the model from its checkpoint, if no live group has that.
    is_sharded: bool  # Whether it has only a share of the tensors, if all groups are of one size.
    layout: str  # Of its tensors.
    host: str
    port: int  # Of the store that it serves, if it is rank 0.


class Quorum(NamedTuple):
    """The answer to a `Call`. Groups are counted by their place in `sizes`."""

    id: int  # The same for as long as its process groups can be used again.
    sizes: list[int]
    own: int
    sources: list[int]  # The groups whose values count. The others take theirs.
    has_model: bool  # False if the sources, too, have only just started.
    is_sharded: bool
    step: int
    iteration: int
    host: str
    port: int


class Status(NamedTuple):
    """How far a rank has come in a quorum."""

    exchanges: int = 0
    result: bytes = b""  # Of the last all-reduce of the last one.


class ExchangeLog:
    """One rank's exchanges in one quorum. Its main thread adds them, and any thread may end the quorum."""

    def __init__(self) -> None:
        self.has_ended = False
        self._status = Status()
        self._lock = threading.Lock()

    @property
    def exchanges(self) -> int:
        return self._status.exchanges

    def commit(self, result: bytes) -> bool:
        """Count an exchange. That is refused once the controller may have been told of an earlier one."""
        with self._lock:
            if not self.has_ended:
                self._status = Status(self._status.exchanges + 1, result)
            return not self.has_ended

    def end(self) -> Status:
        """Count no more exchanges, and return what to tell the controller."""
        with self._lock:
            self.has_ended = True
            return self._status

    def catch_up(self, result: bytes) -> None:
        """Count the exchange that another rank had completed when the quorum ended."""
        with self._lock:
            self._status = Status(self._status.exchanges + 1, result)
