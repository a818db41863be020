"""Carries an exception to another process. Neither direction can fail."""

import contextlib
import traceback
from types import TracebackType
from typing import Any

from actorrt.actors.serialization import pickling
from actorrt.actors.serialization.definitions import Call
from actorrt.errors import ActorDied, ActorrtError, RemoteError, Unschedulable
from actorrt.wire.frames import pack, unpack
from actorrt.wire.references import Hold
from actorrt.wire.schemas import Death

_TEXT_CHARACTERS_MAX = 1 << 18
_OWN_FRAMES = (
    "actorrt.actors.worker.call_executor",
    "actorrt.actors.worker.generator_methods",
    "actorrt.actors.worker.entry",
    "actorrt.actors.worker.replies",
    "actorrt.actors.worker.threaded_methods",
    "actorrt.tasks.worker",
)


class RemoteTraceback(Exception):
    """Set as the cause of a remote exception, so that every traceback printer shows it."""


def message_of(error: BaseException) -> str:
    try:
        return str(error)[:_TEXT_CHARACTERS_MAX]
    except Exception:
        return "<its __str__ failed>"


def frames_past(error: BaseException, modules: tuple[str, ...]) -> TracebackType | None:
    """An error's traceback, without the outer frames whose module's name begins with one of these."""
    frames = error.__traceback__
    while frames and frames.tb_next and str(frames.tb_frame.f_globals.get("__name__")).startswith(modules):
        frames = frames.tb_next
    return frames


def _traceback_of(error: BaseException) -> str:
    frames = frames_past(error, _OWN_FRAMES)
    try:
        text = "".join(traceback.format_exception(type(error), error, frames))
    except Exception:
        text = "".join(traceback.format_tb(frames))
    return text[-_TEXT_CHARACTERS_MAX:]


def _bare(kind: type[BaseException], args: tuple[Any, ...], attributes: dict[str, Any]) -> BaseException:
    error = kind.__new__(kind)
    error.args = args
    vars(error).update(attributes)
    return error


def _stripped(error: BaseException) -> Call:
    """Pickles as the exception, rebuilt without its constructor and without what cannot travel."""
    args = tuple(arg if pickling.can_pickle(arg) else _Shown(repr(arg)) for arg in error.args)
    attributes = {name: item for name, item in vars(error).items() if pickling.can_pickle(item)}
    return Call(_bare, type(error), args, attributes)


class _Shown(str):
    __repr__ = str.__str__


def _pickled(error: BaseException, holds: list[Hold] | None) -> bytes | None:
    """A pickle that gives back the same type and message, if there is one."""
    for is_whole in (True, False):
        with contextlib.suppress(Exception):
            data = pickling.dumps(error if is_whole else _stripped(error), holds=holds)
            copy = pickling.loads(data)
            if type(copy) is type(error) and (not is_whole or message_of(copy) == message_of(error)):
                str(copy)
                return data
    return None


def pack_exception(error: BaseException, holds: list[Hold] | None = None) -> bytes:
    kind = type(error)
    name = f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.").removeprefix("__main__.")
    # Raised as themselves in the caller, these would cancel it, stop it, or end its iteration.
    travels = isinstance(error, Exception) and not isinstance(error, StopIteration | StopAsyncIteration)
    return pack([name, message_of(error), _traceback_of(error), _pickled(error, holds) if travels else None])


def unpack_exception(data: bytes) -> BaseException:
    name, message, text, pickled = unpack(data)
    cause = RemoteTraceback(f"\n{text.rstrip()}")
    with contextlib.suppress(Exception):
        error: BaseException = pickling.loads(pickled)
        error.__cause__ = cause
        return error
    error = RemoteError(name, message, text)
    error.__cause__ = cause
    return error


def error_of(death: Death, actor: str, *, restarting: bool = False, consequence: str = "") -> ActorrtError:
    """The error that a call raises when its actor has died."""
    if death.get("unschedulable") and not consequence:
        return Unschedulable(death["message"])
    error = ActorDied(
        f"{death['message']}\n{consequence}".rstrip(),
        actor=actor,
        signal=death.get("signal"),
        exit_code=death.get("exit_code"),
        restarting=restarting,
    )
    error.rank = death.get("rank")
    error._blameless = any(map(death.get, ("preempted", "node_lost", "template_lost")))
    if "error" in death:
        error.__cause__ = unpack_exception(death["error"])
    return error


def cause_of(death: Death, actor: str) -> BaseException:
    """The error that a spawn raises: the exception of the constructor or function itself, if there is one."""
    return unpack_exception(death["error"]) if "error" in death else error_of(death, actor)
