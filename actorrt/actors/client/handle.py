"""Handles: references to actors, whose attributes are the actor's methods."""

import contextlib
import inspect
from collections.abc import Callable
from threading import get_ident
from types import FunctionType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from actorrt.actors import worker_state
from actorrt.actors.client import session
from actorrt.actors.client.call_futures import ActorCall, Stream, StreamFuture
from actorrt.actors.client.call_sender import CallSender
from actorrt.actors.client.session import ActorView
from actorrt.wire.schemas import ActorStatus, Interface, bare_status

if TYPE_CHECKING:
    from actorrt.actors.client.handle_lifetime import HandleLifetime

T_co = TypeVar("T_co", covariant=True)

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def _is_plain(method: object) -> bool:
    """Whether it is an undecorated `def` that returns. `inspect` takes long to say so, for every spawn."""
    return type(method) is FunctionType and not (method.__code__.co_flags & _SUSPENDS or vars(method))


def _is_stream(method: object) -> bool:
    forms = (method, inspect.unwrap(method) if inspect.isfunction(method) else None)
    return any(inspect.isgeneratorfunction(form) or inspect.isasyncgenfunction(form) for form in forms)


def _is_async(method: object) -> bool:
    return inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)


def interface_of(cls: type, max_retries: int) -> Interface:
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__[:-1]):
        members.update(vars(base))
    methods = {
        name: getattr(member, "__func__", member)
        for name, member in members.items()
        if (callable(member) or inspect.ismethoddescriptor(member))
        and (name == "__call__" or name[:2] != "__")
    }
    others = [(name, method) for name, method in methods.items() if not _is_plain(method)]
    return {
        "label": cls.__name__,
        "methods": None if "__getattr__" in members else list(methods),
        "streams": [name for name, method in others if _is_stream(method)],
        "coroutines": [name for name, method in others if _is_async(method)],
        "max_retries": max_retries,
    }


class ActorHandle(Generic[T_co]):
    """A reference to an actor, which has the actor's methods. `spawn` and `get_actor` return one.

    Calling a method sends the call at once and returns an `asyncio.Future`. A generator method returns an
    iterator instead, for `for` or `async for`. The generator runs at most 16 items or 8 MiB ahead of its
    reader, and stops when you close or drop the iterator. A done-callback that you add outside an event
    loop may run on another thread.

    You can compare and hash handles, pass them to other workers, and use them from any thread, event loop
    or forked child.

    mypy checks the calls of an `ActorHandle[Counter]` if its settings have
    `plugins = ["actorrt.integrations.mypy"]`.
    """

    def __init__(self, view: ActorView, lifetime: "HandleLifetime | None" = None) -> None:
        self.__view = view  # Mangled, so that it hides no method of the actor.
        self.__lifetime = lifetime

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith(("__", "_ActorHandle__")):
            raise AttributeError(name)
        method = vars(self)[name] = _bind(self.__view, name)
        if self.__lifetime:
            vars(method)["lifetime"] = self.__lifetime
        return method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return _bind(self.__view, "__call__")(*args, **kwargs)

    def __dir__(self) -> list[str]:
        return self.__view.interface["methods"] or []

    def __reduce__(self) -> tuple[Any, ...]:
        if self.__lifetime:
            self.__lifetime.is_passed_on = True
        status = self.__view.status
        return handle_for, (
            self.__view.interface,
            status if status["state"] == "dead" else {**status, "death": None},
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ActorHandle) and other.__view.id == self.__view.id

    def __hash__(self) -> int:
        return hash(self.__view.id)

    def __repr__(self) -> str:
        return f"<ActorHandle {self.__view.label} {self.__view.id}>"


def view_of(handle: ActorHandle[Any]) -> ActorView:
    if not isinstance(handle, ActorHandle):
        raise TypeError(f"Expected an actor's handle, as `await spawn(...)` returns, not {handle!r}.")
    view: ActorView = vars(handle)["_ActorHandle__view"]
    return view


def handle_for(interface: Interface, status: ActorStatus) -> ActorHandle[Any]:
    return ActorHandle(session.current().view_for(interface, status))


def current_actor() -> ActorHandle[Any]:
    """The handle of the actor that this process hosts."""
    setup, ready = worker_state.setup, worker_state.ready
    if setup is None or ready is None:
        raise RuntimeError("This process hosts no actor.")
    status = bare_status(setup.actor_id, "alive", setup.incarnation, setup.node_id)
    status["local_address"], status["address"] = ready
    return handle_for(setup.spec["interface"], status)


def new_sender(view: ActorView) -> CallSender:
    with contextlib.suppress(OSError, MemoryError):  # The call itself reports a shortage, if it has one.
        view.session.wait_reporter()
    sender = view.senders[get_ident()] = CallSender(view)
    return sender


def _bind(view: ActorView, name: str) -> Callable[..., Any]:
    methods, senders = view.interface["methods"], view.senders
    if methods is not None and name not in methods:
        public = ", ".join(method for method in methods if not method.startswith("_")) or "none"
        raise AttributeError(
            f"Actor {view.label} has no method {name!r}. A handle offers only methods: {public}."
        )

    def call(*args: Any, **kwargs: Any) -> Any:
        return (senders.get(get_ident()) or new_sender(view)).call(ActorCall, name, args, kwargs)

    def stream(*args: Any, **kwargs: Any) -> Any:
        return Stream((senders.get(get_ident()) or new_sender(view)).call(StreamFuture, name, args, kwargs))

    return stream if name in view.interface["streams"] else call
