"""Creating a group of actors."""

import asyncio
import copy
import os
import pickle
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

from actorrt.actors import call_protocol
from actorrt.actors.client.arguments import SpawnArguments, has_calls
from actorrt.actors.client.handle import interface_of
from actorrt.actors.client.objects import ByValue, put
from actorrt.actors.client.session import ActorView
from actorrt.actors.client.spawning import Options, options, request_kill, request_worker
from actorrt.actors.futures import AnyLoopFuture, Gathered
from actorrt.actors.serialization import failures, pickling
from actorrt.actors.serialization.definitions import Call
from actorrt.actors.state import sending
from actorrt.gang.topology import check_backend_and_strategy
from actorrt.groups import member
from actorrt.groups.arguments import Scatter
from actorrt.groups.group import ActorGroup, views_of_group
from actorrt.node.env.worker_variables import common_variables
from actorrt.wire.references import Hold
from actorrt.wire.schemas import member_id, member_interface

P = ParamSpec("P")
T = TypeVar("T")

SIZE_MAX = 10_000
_SHARED_BYTES_MIN = 1 << 20


async def spawn_group(size: int, cls: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> ActorGroup[T]:
    """Create a group of ranked actors, which start, restart and end together.

    Each member has torchrun's variables, such as `RANK` and `MASTER_ADDR`. `options(...).spawn_group` can
    also reserve resources for each member and form a torch process group.

    Args:
        size: The number of members.
        cls: The members' class.
        *args: The constructor's arguments. `scatter` gives each member a different one.
        **kwargs: The constructor's keyword arguments.

    Returns:
        The group, once every constructor has returned. If one raises, the group ends and this raises too.

    Example:
        ```python
        class Member:
            def rank(self):
                return actorrt.context().rank

        async with actorrt.init():
            group = await actorrt.spawn_group(2, Member)
            assert await group.rank() == [0, 1]
        ```
    """
    return await spawn_group_with(options(), size, cls, args, kwargs)


async def spawn_group_with(
    of_member: Options,
    size: int,
    cls: Callable[..., T],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    strategy: str | None = None,
    backend: str | None = None,
) -> ActorGroup[T]:
    if type(size) is not int or not isinstance(cls, type):
        raise TypeError(
            "spawn_group takes a size, a class and then its arguments, as in spawn_group(8, Worker, config), "
            f"not {size!r} and {cls!r}."
        )
    if not 1 <= size <= SIZE_MAX:
        raise ValueError(f"A group's size must be from 1 to {SIZE_MAX}, not {size}.")
    of_member = _as_rank(of_member, strategy, backend)
    interface = interface_of(cls, 0)
    interface["group"] = cls.__name__, size
    holds: list[Hold] = []
    payload, preload = await _pack(of_member, size, (cls, args, kwargs), backend, holds)
    kind = f"{cls.__module__}.{cls.__qualname__}"
    first, answered = request_worker(
        of_member, member_interface(interface, 0), payload, holds, kind=kind, preload=preload
    )
    try:
        first = await answered if answered else first
        if "group" not in first.interface:
            raise ValueError(
                f"The name {of_member._spec['name']!r} is taken by a single actor. Choose another name."
            )
        await _wait_until_started(views := views_of_group(first))
    except asyncio.CancelledError:
        if not of_member._get_if_exists:  # Otherwise others may be waiting for it too.
            request_kill(first, 0)
        raise
    return ActorGroup(of_member._first_handles(views), range(len(views)))


def _as_rank(of_member: Options, strategy: str | None, backend: str | None) -> Options:
    check_backend_and_strategy(backend, strategy or "PACK")
    if strategy and of_member._need["group"]:
        raise ValueError("A placement group has a strategy of its own. Give strategy or placement_group.")
    if of_member._max_retries:
        raise ValueError(
            "max_retries is not for groups, since a rebuilt group has lost what a call relied on. "
            "Catch ActorDied, restore the members' state, and call again."
        )
    of_rank = copy.copy(of_member)
    of_rank._need = {**of_member._need, "strategy": strategy or "PACK"}
    of_rank._env = {**common_variables(os.environ), **of_member._env}
    of_rank._sizes_thread_pools = True  # A member with no CPUs gets one thread.
    return of_rank


async def _pack(
    of_member: Options,
    size: int,
    call: tuple[type, tuple[Any, ...], dict[str, Any]],
    backend: str | None,
    holds: list[Hold],
) -> tuple[bytes, list[str]]:
    def for_member(value: Any) -> Any:
        return _own_item(value.items_for(size)) if type(value) is Scatter else value

    cls, args, kwargs = call
    may_restart, is_detached = bool(of_member._spec["max_restarts"]), of_member._spec["detached"]
    given = SpawnArguments(
        tuple(map(for_member, args)), {name: for_member(it) for name, it in kwargs.items()}
    )
    args, kwargs = given.args, given.kwargs
    pickled, preload = sending.pack_actor(
        (cls, args, kwargs),
        [(cls.__name__, cls), *call_protocol.named_arguments(cls.__name__, args, kwargs)],
        may_restart=may_restart,
        is_detached=is_detached,
        holds=holds,
        seed_stream=Call(member.seed_stream),
    )
    pickled = await given.complete(pickled, preload, holds, must_last=may_restart or is_detached)
    preload += [*(["torch.distributed"] if backend else []), "psutil", member.__name__]
    call_payload: Any = pickled
    if len(pickled) >= _SHARED_BYTES_MIN and not is_detached:  # The head would send it once for each member.
        call_payload = ByValue(await put(pickle.PickleBuffer(pickled)))
    return pickling.dumps((member.construct, (call_payload, backend), {}), holds=holds), preload


def _own_item(items: Sequence[Any]) -> Any:
    """What stands for a `scatter` among the constructor's arguments: a future, if any item is a call."""
    if not has_calls(items):
        return Call(member.own_item, items)
    gathered = Gathered([item for item in items if isinstance(item, AnyLoopFuture)])
    complete = AnyLoopFuture[Any]()
    complete.parts = (gathered,)

    def on_end(_: object) -> None:
        if error := gathered.outcome[1]:
            complete.finish(None, error)
        else:
            values = [item.result() if isinstance(item, AnyLoopFuture) else item for item in items]
            complete.finish(Call(member.own_item, values), None)

    gathered.add_listener(on_end)
    return complete


async def _wait_until_started(views: list[ActorView]) -> None:
    """Raises the first cause if the group has ended instead, once all of its processes are gone."""
    session, first = views[0].session, views[0]
    for view in views:
        view.watch()
    # Deadlock detection knows the wait for the group's resources by the id of its placement group.
    await session.track_creation(member_id(first.id, len(views)), first.reaching("alive", "dead"))
    for view in views:
        if (await session.track_creation(view.id, view.reaching("alive", "dead")))["state"] == "dead":
            await asyncio.gather(*(it.reaching("dead") for it in views))
            death = first.status["death"] or {}
            error = failures.cause_of(death, views[death.get("rank", 0)].label)
            if "error" in death:
                error.add_note(f"This was raised in the constructor of {views[death['rank']].label}.")
            raise error
