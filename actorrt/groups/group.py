"""Groups: references to several ranked actors, whose attributes call a method on each of them."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar, overload

from actorrt.actors.client import spawning
from actorrt.actors.client.handle import ActorHandle, view_of
from actorrt.actors.client.session import ActorView
from actorrt.groups import calls
from actorrt.wire.schemas import bare_status, member_id, member_interface

T_co = TypeVar("T_co", covariant=True)


class ActorGroup(Generic[T_co]):
    """Ranked actors of one class, which are called together. `spawn_group` returns one.

    Calling a method sends the call to every member, and returns a future of the results in rank order. A
    generator method returns a list of iterators instead. `group[0]` is a member's handle, and `group[1:]` is
    a group of some members. You can pass a group to other workers, and it keeps working after a restart.
    """

    def __init__(self, handles: tuple[ActorHandle[T_co], ...], ranks: range) -> None:
        """`handles` are those of the whole group, and `ranks` the members that this object calls."""
        self.__handles = handles  # Mangled, so that these hide no method of the actors.
        self.__ranks = ranks

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith(("__", "_ActorGroup__")):
            raise AttributeError(name)
        method = vars(self)[name] = self.__bind(name)
        return method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__bind("__call__")(*args, **kwargs)

    def __bind(self, name: str) -> Callable[..., Any]:
        if name != "__call__":
            getattr(self.__handles[0], name)  # Raises if the class has no such method.
        members = calls.Members(self.__handles, self.__ranks)
        is_stream = name in members.whole[0].interface["streams"]
        return functools.partial(calls.open_streams if is_stream else calls.call, members, name)

    def __len__(self) -> int:
        return len(self.__ranks)

    def __iter__(self) -> Iterator[ActorHandle[T_co]]:
        return (self.__handles[rank] for rank in self.__ranks)

    @overload
    def __getitem__(self, index: int) -> ActorHandle[T_co]: ...
    @overload
    def __getitem__(self, index: slice) -> ActorGroup[T_co]: ...
    def __getitem__(self, index: int | slice) -> ActorHandle[T_co] | ActorGroup[T_co]:
        if isinstance(index, slice):
            return ActorGroup(self.__handles, self.__ranks[index])
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"{self!r} has {len(self)} members, so it has no index {index}.")
        return self.__handles[self.__ranks[index]]

    def __dir__(self) -> list[str]:
        return dir(self.__handles[0])

    def __reduce__(self) -> tuple[Any, ...]:
        return ActorGroup, (self.__handles, self.__ranks)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorGroup) and list(other) == list(self)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        first = view_of(self.__handles[0])
        label, size = first.interface["group"]
        some = "" if self.__ranks == range(size) else f", ranks {list(self.__ranks)}"
        return f"<ActorGroup of {size} {label} {first.id}{some}>"

    def _handles_to_kill(self) -> Sequence[ActorHandle[T_co]]:
        if len(self) < len(self.__handles):
            raise ValueError(f"{self!r} is a slice, and a group ends only as a whole. Kill the group itself.")
        return self.__handles


def views_of_group(first: ActorView) -> list[ActorView]:
    """The view of each member, given that of rank 0."""
    return [
        first.session.view_for(
            member_interface(first.interface, rank), bare_status(member_id(first.id, rank), "waiting")
        )
        for rank in range(first.interface["group"][1])
    ]


async def get_actor(name: str) -> Any:
    """Find an actor or a group by its name.

    Args:
        name: The name that was given with `options(name=...)`.

    Returns:
        The actor's handle, or the group. It may still be starting.

    Raises:
        ValueError: No live actor has that name.

    Example:
        ```python
        class Store:
            def size(self):
                return 0

        async with actorrt.init():
            await actorrt.options(name="store").spawn(Store)
            store = await actorrt.get_actor("store")
            assert await store.size() == 0
        ```
    """
    handle = await spawning.get_actor(name)
    if "group" not in view_of(handle).interface:
        return handle
    handles: tuple[ActorHandle[Any], ...] = tuple(
        ActorHandle(view) for view in views_of_group(view_of(handle))
    )
    return ActorGroup(handles, range(len(handles)))
