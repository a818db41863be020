"""For `options(threads=n)`: an actor's plain methods run on a pool of threads."""

import asyncio
import contextvars
import functools
import sys
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import ThreadPoolExecutor
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from actorrt.wire.schemas import Interface

_END = object()


def _outcome_of(function: Callable[[], Any]) -> tuple[Any, BaseException | None]:
    """A future cannot carry every exception: with StopIteration it would never end."""
    try:
        return function(), None
    except BaseException as error:
        return None, error


def _device_setter() -> Callable[[], None] | None:
    """CUDA's current device is a setting of each thread, so a new one needs the constructor's."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return None
    return functools.partial(cuda.set_device, cuda.current_device())


class ThreadedActor:
    """Stands in for the actor. Each plain method appears as an `async` one that waits for a thread."""

    def __init__(self, instance: object, interface: Interface, threads: int) -> None:
        self.__instance = instance  # Mangled, so that these hide no method of the actor.
        self.__interface = interface
        self.__pool = ThreadPoolExecutor(threads, interface["label"], _device_setter())

    def __getattr__(self, name: str) -> Any:
        method = getattr(self.__instance, name)
        if name in self.__interface["coroutines"]:
            return method
        return functools.partial(
            self.__stream if name in self.__interface["streams"] else self.__call, method
        )

    async def __call(self, method: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        work = functools.partial(method, *args, **kwargs)
        value = await self.__on_thread(contextvars.copy_context(), work)
        return await value if type(value) is CoroutineType else value

    async def __stream(
        self, method: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> AsyncGenerator[Any, None]:
        context = contextvars.copy_context()
        items = await self.__on_thread(context, functools.partial(method, *args, **kwargs))
        if isinstance(items, AsyncGeneratorType):  # A plain decorator hid that it is one.
            async for item in items:
                yield item
            return
        steps = items if isinstance(items, GeneratorType) else (item for item in items)
        # If the reader leaves, the generator is closed when its last step lets go of it.
        while (item := await self.__on_thread(context, functools.partial(next, steps, _END))) is not _END:
            yield item

    async def __on_thread(self, context: contextvars.Context, work: Callable[[], Any]) -> Any:
        value, error = await asyncio.wrap_future(self.__pool.submit(context.run, _outcome_of, work))
        if error is not None:
            raise error
        return value
