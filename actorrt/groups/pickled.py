"""A value that is pickled once, and then travels on as bytes."""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any

from actorrt.actors.client.objects import ObjectRef
from actorrt.actors.serialization import pickling
from actorrt.wire import messages as m
from actorrt.wire.frames import Buffer
from actorrt.wire.references import Hold


class Pickled:
    """Its large buffers are not copied, so it follows changes to the value until it is sent."""

    def __init__(self, buffers: Sequence[Buffer], kept: list[ObjectRef[Any]]) -> None:
        self._buffers = buffers
        self._kept = kept  # They keep alive the shared values that the pickle refers to.

    @classmethod
    def of(cls, value: Any) -> Pickled:
        """On failure see `pickling.unpicklable`."""
        holds: list[Hold] = []
        buffers = pickling.dump_buffers(value, holds=holds)
        return cls(buffers, [ObjectRef(m.FetchObject(*hold.key, 0, "", None), [], hold) for hold in holds])

    @property
    def size_bytes(self) -> int:
        return sum(map(len, self._buffers))

    def load(self) -> Any:
        return pickling.load_buffers(self._buffers)

    def __reduce__(self) -> tuple[Any, ...]:
        return Pickled, ([pickle.PickleBuffer(buffer) for buffer in self._buffers], self._kept)
