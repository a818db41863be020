"""Creating, finding and killing actors."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar

from actorrt._util.aio import settle_threadsafe
from actorrt._util.notebooks import in_notebook
from actorrt.actors import call_protocol, worker_state
from actorrt.actors.client import arguments, runtime_env, session
from actorrt.actors.client.handle import ActorHandle, interface_of, view_of
from actorrt.actors.client.placement_groups import PlacementGroup
from actorrt.actors.client.session import ActorView
from actorrt.actors.serialization import failures
from actorrt.actors.state import sending
from actorrt.errors import Unschedulable
from actorrt.node.env import thread_pools
from actorrt.resources.quantities import request_bundle, to_floats
from actorrt.resources.selectors import SelectorArgument, parse_selectors
from actorrt.wire import messages as m
from actorrt.wire.references import Hold
from actorrt.wire.schemas import ActorSpec, Interface, Need, bare_status, new_id

P = ParamSpec("P")
T = TypeVar("T")

KILL_GRACE_S = 1.0
PAYLOAD_BYTES_MAX = 256 << 20


def check_count(name: str, value: object, least: int) -> None:
    if type(value) is not int or not least <= value < 1 << 31:
        meaning = ", where -1 means no limit" if least < 0 else ""
        raise ValueError(f"{name} must be a whole number of at least {least}{meaning}, not {value!r}.")


def _check_env(env: Mapping[str, str]) -> None:
    if not isinstance(env, Mapping):
        raise TypeError(f"env must be a dict of strings, not {env!r}.")
    for name, value in env.items():
        if not (isinstance(name, str) and isinstance(value, str)):
            raise TypeError(f"env takes only strings, not {name!r}: {value!r}. Write it as {str(value)!r}.")
        if not name or "=" in name or "\0" in name + value:
            raise ValueError(
                f"The variable {name!r} cannot be set. Its name must not be empty or contain '=', "
                "and neither its name nor its value may contain a NUL character."
            )
    if "CUDA_VISIBLE_DEVICES" in env:
        raise ValueError(
            "CUDA_VISIBLE_DEVICES is set from the GPUs that were granted. Ask with num_gpus instead."
        )


def _check_bundle(group: PlacementGroup | None, bundle: int | None, detached: bool) -> None:
    if group is None:
        if bundle is not None:
            raise ValueError("bundle needs the placement_group that it belongs to.")
        return
    if not isinstance(group, PlacementGroup):
        raise TypeError(
            f"placement_group must come from `async with placement_group(...) as group`, not {group!r}."
        )
    if bundle is not None and (type(bundle) is not int or not -1 <= bundle < len(group.bundles)):
        raise ValueError(
            f"bundle must be from 0 to {len(group.bundles) - 1}, or None for any, not {bundle!r}."
        )
    if detached:
        raise ValueError("A detached actor cannot be in a placement group, which ends with its creator.")


class Options:
    """A worker's settings. The public `options` wraps this. One can spawn any number of actors."""

    def __init__(
        self, need: Need, env: Mapping[str, str | None], get_if_exists: bool, max_retries: int, **spec: Any
    ) -> None:
        self._need = need
        self._env = env
        self._get_if_exists = get_if_exists
        self._max_retries = max_retries
        self._spec = spec
        self._sizes_thread_pools = "CPU" in need["bundles"][0]

    def _variables(self) -> Mapping[str, str | None]:
        """What a worker's variables differ by from this process's. None unsets one."""
        if not self._sizes_thread_pools:
            return self._env
        num_cpus = to_floats(self._need["bundles"][0]).get("CPU", 0)
        return {**thread_pools.limits(num_cpus, self._env), **self._env}

    async def spawn(self, cls: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> ActorHandle[T]:
        """Start `cls(*args, **kwargs)` in a process of its own, and return once the constructor has."""
        if not isinstance(cls, type):
            raise TypeError(
                f"spawn takes a class and then its arguments, as in spawn(Counter, 10), not {cls!r}."
            )
        given = arguments.SpawnArguments(args, kwargs)
        parts = [(cls.__name__, cls), *call_protocol.named_arguments(cls.__name__, given.args, given.kwargs)]
        holds: list[Hold] = []
        payload, preload = sending.pack_actor(
            (cls, given.args, given.kwargs),
            parts,
            may_restart=bool(self._spec["max_restarts"]),
            is_detached=self._spec["detached"],
            holds=holds,
        )
        payload = await given.complete(
            payload, preload, holds, must_last=bool(self._spec["max_restarts"] or self._spec["detached"])
        )
        kind = f"{cls.__module__}.{cls.__qualname__}"
        view, answered = request_worker(
            self, interface_of(cls, self._max_retries), payload, holds, kind=kind, preload=preload
        )
        try:
            if answered:
                view = await answered
            status = await view.session.track_creation(view.id, view.reaching("alive", "dead"))
        except asyncio.CancelledError:
            if not self._get_if_exists:  # Otherwise others may be waiting for it too.
                request_kill(view, 0)
            raise
        if status["state"] == "dead":
            raise failures.cause_of(status["death"] or {}, view.label)
        return ActorHandle(view) if kind.startswith("actorrt.") else self._first_handles([view])[0]

    def _first_handles(self, views: Sequence[ActorView]) -> tuple[ActorHandle[Any], ...]:
        """The handles of a new actor or group. In a notebook, one that has no name ends with them."""
        lifetime = None
        if self._spec["name"] is None and not self._spec["detached"] and in_notebook():
            from actorrt.actors.client.handle_lifetime import HandleLifetime

            lifetime = HandleLifetime(views, lambda: request_kill(views[0], KILL_GRACE_S))
        return tuple(ActorHandle(view, lifetime) for view in views)


def request_worker(
    options: Options, interface: Interface, payload: bytes, holds: Sequence[Hold] = (), **fields: Any
) -> tuple[ActorView, asyncio.Future[ActorView] | None]:
    """Ask the head for a worker. With a name, a future gives the view of whichever actor holds it.

    `holds` are those of the references in the payload. `fields` are those of its spec.
    `captured_env` is what `runtime_env.capture` gave in another process.
    """
    current = session.current()
    if options._spec["detached"] and current.private:
        raise ValueError(
            "detached=True needs a cluster that outlives this process, and this one is private. "
            "Start one with `actorrt start --head`, and call init('auto')."
        )
    if len(payload) > PAYLOAD_BYTES_MAX:
        raise ValueError(
            f"{interface['label']} and its arguments pickle to {len(payload)} bytes, and the head keeps "
            f"at most {PAYLOAD_BYTES_MAX}. Share large values with put(), and pass the references."
        )
    packed_profile, worker_env = fields.pop("captured_env", None) or runtime_env.capture(options._variables())
    defaults = {
        "is_task": False,
        "context": {},
        "log_path": None,
        "home_group": None,
        "visible_gpus": None,
        "keeps_devices": False,
        "grace_s": None,
        "job": current.id,
        "package": runtime_env.package_hash(),
    }
    whole: Any = {**defaults, **options._spec, **fields}
    spec: ActorSpec = whole
    spec.update({"interface": interface, "need": options._need, "worker_env": worker_env})
    if worker_state.setup and not spec["detached"] and (home_group := worker_state.setup.spec["home_group"]):
        spec["home_group"] = spec["home_group"] or home_group
        if spec["need"]["group"] is None and any(spec["need"]["bundles"]):
            spec["need"] = {**spec["need"], "group": home_group}
    view = current.view_for(interface, bare_status(new_id(), "waiting"))
    view.start_watching()
    answered = None if spec["name"] is None else asyncio.get_running_loop().create_future()

    held = list(holds)

    def on_answer(answer: Any, error: Exception | None) -> None:
        held.clear()  # The head keeps those values from now on.
        holder = view
        if error:
            view.give_up(str(error), unschedulable=isinstance(error, Unschedulable))
        elif answer[1] is None:
            view.update(answer[0])
        else:
            view.give_up("Another actor holds its name.")
            holder = _adopt(current, *answer)
        if answered:
            settle_threadsafe(answered, holder, error)

    keys = [hold.key for hold in holds]
    current.head.ask(m.Spawn(view.id, spec, packed_profile, payload, options._get_if_exists, keys), on_answer)
    return view, answered


def _adopt(current: session.Session, status: Any, interface: Interface) -> ActorView:
    """Make a view of an existing actor.

    This runs on the session's thread, so that the view exists before the head's next update for it.
    """
    view = current.view_for(interface, status)
    view.start_watching()
    return view


def options(
    *,
    num_cpus: float | None = None,
    num_gpus: float | None = None,
    resources: Mapping[str, float] | None = None,
    label_selector: SelectorArgument = None,
    placement_group: PlacementGroup | None = None,
    bundle: int | None = None,
    env: Mapping[str, str] | None = None,
    name: str | None = None,
    get_if_exists: bool = False,
    detached: bool = False,
    max_restarts: int = 0,
    max_retries: int = 0,
    max_concurrency: int | None = None,
    threads: int | None = None,
) -> Options:
    """Settings for `.spawn(cls, ...)`. By default an actor reserves nothing and is never restarted."""
    check_count("max_restarts", max_restarts, -1)
    check_count("max_retries", max_retries, -1)
    if max_concurrency is not None:
        check_count("max_concurrency", max_concurrency, 1)
    if threads is not None:
        check_count("threads", threads, 1)
    if name is not None and not (isinstance(name, str) and name):
        raise ValueError(f"name must be a non-empty string, not {name!r}.")
    if get_if_exists and name is None:
        raise ValueError("get_if_exists=True needs a name to look for.")
    _check_env({} if env is None else env)
    _check_bundle(placement_group, bundle, detached)
    need: Need = {
        "bundles": [request_bundle(num_cpus, num_gpus, resources)],
        "strategy": "PACK",
        "selectors": parse_selectors(label_selector),
        "group": placement_group.id if placement_group else None,
        "bundle": None if bundle == -1 else bundle,
    }
    return Options(
        need,
        dict(env or {}),
        bool(get_if_exists),
        max_retries,
        name=name,
        detached=bool(detached),
        max_restarts=max_restarts,
        max_concurrency=max_concurrency,
        threads=threads,
    )


_DEFAULTS = options()


async def spawn(cls: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> ActorHandle[T]:
    """Create an actor: an instance of a class, in a process of its own.

    The actor reserves no resources and is not restarted. `options(...).spawn` changes that.

    Args:
        cls: Any class. With its arguments, it may pickle to at most 256 MiB.
        *args: The constructor's arguments. An argument that is a call is replaced by its result.
        **kwargs: The constructor's keyword arguments.

    Returns:
        The actor's handle, once the constructor has returned. An error in the constructor is raised here.

    Example:
        ```python
        class Greeter:
            def __init__(self, greeting):
                self.greeting = greeting

            def greet(self, name):
                return f"{self.greeting}, {name}"

        async with actorrt.init():
            greeter = await actorrt.spawn(Greeter, "Hello")
            assert await greeter.greet("Ada") == "Hello, Ada"
        ```
    """
    return await _DEFAULTS.spawn(cls, *args, **kwargs)


async def get_actor(name: str) -> ActorHandle[Any]:
    """The live actor of that name, which may still be starting. Raises ValueError if there is none."""
    if not isinstance(name, str):
        raise TypeError(f"An actor's name is a string, not {name!r}.")
    current = session.current()
    return ActorHandle(
        await current.head.request(m.LookUp(name), convert=lambda found: _adopt(current, *found))
    )


def request_kill(view: ActorView, grace_s: float) -> None:
    if view.status["state"] != "dead":
        view.start_watching()
        view.kill = m.Kill(view.id, grace_s)
        view.session.head.ask(view.kill, view.on_answer)


class Killable(Protocol):
    """A group or a queue."""

    def _handles_to_kill(self) -> Sequence[ActorHandle[Any]]: ...


async def kill(handle: ActorHandle[Any] | Killable) -> None:
    """End an actor, a group or a queue, without a restart.

    The process gets SIGTERM, which runs its exit handlers, and SIGKILL a second later. This returns once
    the process and its children are gone and its resources are free.

    Args:
        handle: An actor's handle, a group or a queue. Killing a member of a group ends the whole group.

    Example:
        ```python
        class Idle:
            pass

        async with actorrt.init():
            await actorrt.kill(await actorrt.spawn(Idle))
        ```
    """
    given: Any = handle
    handles = given._handles_to_kill() if hasattr(type(given), "_handles_to_kill") else [given]
    views = [view_of(it) for it in handles]
    for view in views:
        request_kill(view, KILL_GRACE_S)
    for view in views:
        await view.reaching("dead")
