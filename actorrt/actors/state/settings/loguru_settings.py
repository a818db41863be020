"""The configuration of loguru's logger, as a group of settings."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

from actorrt.actors.state.values import ABSENT

_DEFAULT_HANDLER_ID = 0
_USUAL_LEVELS = ("TRACE", "DEBUG", "INFO", "SUCCESS", "WARNING", "ERROR", "CRITICAL")
_OF_THE_QUEUE = ("_queue", "_queue_lock", "_confirmation_event", "_confirmation_lock", "_thread")

# The same object each time, so that the setting counts as unchanged.
_copies: "weakref.WeakKeyDictionary[Any, _HandlerCopy]" = weakref.WeakKeyDictionary()


def read(loguru: Any) -> Iterator[tuple[str, Any, Any]]:
    core = loguru.logger._core
    for name, level in core.levels.items():
        if name not in _USUAL_LEVELS:
            yield "loguru", ("level", name), (level.no, level.color, level.icon)
    if core.handlers_count and _DEFAULT_HANDLER_ID not in core.handlers:
        yield "loguru", ("handler", _DEFAULT_HANDLER_ID), None
    for number, handler in core.handlers.items():
        if number != _DEFAULT_HANDLER_ID or not loguru._defaults.LOGURU_AUTOINIT:
            yield "loguru", ("handler", number), _copies.setdefault(handler, _HandlerCopy(handler))
    for key, value in core.extra.items():
        yield "loguru", ("extra", key), value
    for prefix, is_enabled in reversed(core.activation_list):
        yield "loguru", ("enabled", prefix), is_enabled
    if core.patcher:
        yield "loguru", ("patcher", ""), core.patcher


class _HandlerCopy:
    """Pickles as a handler that writes at once, and only appends to a file, as the caller writes it too."""

    def __init__(self, handler: Any) -> None:
        self._kind = type(handler)
        self._state = {**handler.__getstate__(), **dict.fromkeys(_OF_THE_QUEUE), "_enqueue": False}
        self._sink = handler._sink

    def __reduce__(self) -> tuple[Any, ...]:
        sink = self._sink
        if type(sink).__name__ == "FileSink":
            sink = _FileSinkCopy(sink)
        return object.__new__, (self._kind,), {**self._state, "_sink": sink}


class _FileSinkCopy:
    def __init__(self, sink: Any) -> None:
        self._sink = sink

    def __reduce__(self) -> tuple[Any, ...]:
        sink = self._sink
        kind: Any = type(sink)
        # The caller rotates the file, and `watch` follows it to the new one.
        make = functools.partial(kind, encoding=sink.encoding, delay=True, watch=True)
        return make, ((sink._file_path or sink._path).replace("{", "{{").replace("}", "}}"),)


def write(loguru: Any, key: tuple[str, Any], value: Any) -> None:
    logger, (what, name) = loguru.logger, key
    if what == "handler":
        _write_handler(logger._core, name, None if value is ABSENT else value)
    elif what == "level":
        if value is not ABSENT:
            logger.level(name, None if name in logger._core.levels else value[0], *value[1:])
    elif what == "extra":
        logger._core.extra.pop(name, None) if value is ABSENT else logger._core.extra.update({name: value})
    elif what == "enabled":
        (logger.enable if value else logger.disable)(name.removesuffix("."))
    else:
        logger._core.patcher = None if value is ABSENT else value


def _write_handler(core: Any, number: int, handler: Any) -> None:
    handlers = {other: it for other, it in core.handlers.items() if other != number}
    if handler is not None:
        handlers[number] = handler
        handler._levels_ansi_codes = core.levels_ansi_codes
        for level in core.levels_ansi_codes:
            handler.update_format(level)
    core.handlers, core.handlers_count = handlers, max(core.handlers_count, number + 1)
    core.min_level = min((it.levelno for it in handlers.values()), default=float("inf"))
