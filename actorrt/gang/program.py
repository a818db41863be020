"""The user's function and data, packed once by the caller and opened only by ranks."""

import asyncio
import contextlib
import operator
import pickle
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from actorrt.actors.client.handle import current_actor, view_of
from actorrt.actors.client.objects import ObjectRef, free, put_pinned
from actorrt.actors.client.spawning import get_actor, kill
from actorrt.actors.serialization.pickling import dump_buffers, load_buffers, unpicklable
from actorrt.actors.state.receiving import Arrival
from actorrt.actors.state.sending import Packer
from actorrt.actors.state.sources import Archive, Sources, pinned_sources
from actorrt.errors import ActorrtError

_INLINE_BYTES_MAX = 16 * 1024  # A larger function is shared, not sent along with every rank.
_CALLER_SILENCE_MAX_S = 600.0  # Long enough for a caller to send a holder its data.


class Program(NamedTuple):
    name: str
    kind: str  # Templates remember their imports under this.
    preload: list[str]
    function: bytes | ObjectRef[bytes]
    data: ObjectRef[dict[str, Any]] | None
    saves_on_request: bool = False
    state: bytes | ObjectRef[bytes] | None = None  # What the caller has changed in modules and libraries.
    sources: Sources | None = None
    arrival: bytes = Arrival.of(None, None).packed  # Those two, pickled once for all ranks by `shared`.


def unwrap(function: Callable[..., Any]) -> Any:
    """The function, or class of a callable object, that holds the user's code."""
    while isinstance(function, partial):
        function = function.func
    return function if hasattr(function, "__qualname__") else type(function)


def _with_own_config(call: Callable[..., Any], _: object, /, **data: Any) -> Any:
    return call(**data)


def pack_program(
    function: Callable[..., Any],
    what: str,
    *,
    config: Any = ...,
    caller: Callable[..., Any] = operator.call,
    data: Mapping[str, Any] | None = None,
    packer: Packer | None = None,
) -> Program:
    """A `config` is packed with the function, so that no controller has to import what it refers to.

    `data` is not packed, but may use modules too. So may what `packer` has pickled already.
    """
    packer = packer or Packer()
    packer.note_types((data or {}).values())
    whole = function if config is ... else partial(_with_own_config, partial(caller, function, config))
    program = _pickled(whole, function, what, packer)
    return program._replace(state=packer.capture(), sources=collect_sources(packer.used))


def pack_command(runner: Callable[..., Any], words: Sequence[str] | None) -> Program:
    """For a function of ours that runs a command, which takes nothing of the caller's state."""
    program = _pickled(runner, runner, "the command", Packer())
    return program if words is None else program._replace(sources=collect_sources((), words))


def _pickled(whole: object, function: Callable[..., Any], what: str, packer: Packer) -> Program:
    pickled, imports = packer.dumps(whole, what)
    imports += getattr(function, "_preload", [])  # A command knows that of its script.
    named = unwrap(function)
    return Program(named.__name__, f"{named.__module__}.{named.__qualname__}", imports, pickled, None)


def collect_sources(used: Collection[str], words: Sequence[str] = ()) -> Sources:
    """The source that a run pins. One that starts inside another run's worker takes that run's."""
    from actorrt.actors.state import source_collector  # Not in every rank.

    return pinned_sources() or source_collector.for_run(used, words)


def pack_data(data: Mapping[str, Any] | None) -> list[pickle.PickleBuffer]:
    """Pickle data for a `ProgramHolder`, which must not load it since it has no GPU for CUDA tensors."""
    try:
        return [pickle.PickleBuffer(part) for part in dump_buffers(dict(data), 0)] if data else []
    except Exception as error:
        raise unpicklable([("data", data)], error) from error


class _PackedData:
    """Unpickles as the data itself."""

    def __init__(self, buffers: list[Any]) -> None:
        self._buffers = buffers

    def __reduce__(self) -> tuple[Any, ...]:
        return load_buffers, ([pickle.PickleBuffer(part) for part in self._buffers],)


@contextlib.asynccontextmanager
async def shared(program: Program, data: Mapping[str, Any] | _PackedData | None) -> AsyncIterator[Program]:
    """The program with its large parts stored once for each node, for as long as the block lasts."""
    async with contextlib.AsyncExitStack() as stack:

        async def share(value: Any) -> ObjectRef[Any]:
            ref = await put_pinned(value)
            stack.push_async_callback(_free, ref)
            return ref

        if isinstance(program.function, bytes) and len(program.function) > _INLINE_BYTES_MAX:
            program = program._replace(function=await share(program.function))
        if isinstance(program.state, bytes) and len(program.state) > _INLINE_BYTES_MAX:
            program = program._replace(state=await share(program.state))
        if program.sources and isinstance(archive := program.sources.archive, Archive):
            in_place = archive._replace(text=pickle.PickleBuffer(archive.text))
            program = program._replace(sources=program.sources._replace(archive=await share(in_place)))
        if data:
            program = program._replace(
                data=await share(data if isinstance(data, _PackedData) else dict(data))
            )
        yield program._replace(arrival=Arrival.of(program.state, program.sources).packed)


class ProgramHolder:
    """An actor that owns a program's shared parts, for a run that outlives its caller.

    It ends with the run's controller, but outlasts that controller's restarts.
    """

    def __init__(self, controller_name: str) -> None:
        self._stack = contextlib.AsyncExitStack()
        self._controller: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._ending = asyncio.create_task(self._end_by_itself(controller_name))

    def end_with(self, controller: Any) -> None:
        if not self._controller.done():
            self._controller.set_result(controller)

    async def _end_by_itself(self, controller_name: str) -> None:
        with contextlib.suppress(ValueError):  # There is no controller.
            try:
                async with asyncio.timeout(_CALLER_SILENCE_MAX_S):
                    controller = await self._controller
            except TimeoutError:  # The caller died while it was starting the run.
                controller = await get_actor(controller_name)
            view = view_of(controller)
            view.watch()
            await view.reaching("dead")
        await kill(current_actor())

    async def hold(self, program: Program, packed_data: list[Any]) -> Program:
        data = _PackedData(packed_data) if packed_data else None
        return await self._stack.enter_async_context(shared(program, data))


async def _free(ref: ObjectRef[Any]) -> None:
    with contextlib.suppress(ActorrtError):  # A cluster that is gone has freed it; keep the first error.
        await free(ref)
