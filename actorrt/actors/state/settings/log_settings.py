"""The configuration of `logging`, as a group of settings.

A handler is known by its logger and by where it writes, so that a worker never has two for one place.
"""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any

from actorrt.actors.state.values import ABSENT
from actorrt.node.imports import is_own

_STREAMS = ("stdout", "stderr")
_WARNING = 30


def read(logging: Any, keys: list[Any] | None = None) -> Iterator[tuple[str, Any, Any]]:
    """With `keys`, it leaves out the loggers that they do not name. Torch sets up dozens."""
    if logging.root.manager.disable:
        yield "logging", ("disable", ""), logging.root.manager.disable
    if logging._warnings_showwarning:
        yield "logging", ("capture warnings", ""), True
    for level, name in logging._levelToName.items():
        if level % 10 or level > logging.CRITICAL:
            yield "logging", ("level name", level), name
    if logging.root.level != _WARNING:
        yield "logging", ("level", ""), logging.root.level
    loggers = logging.root.manager.loggerDict
    if keys is not None:
        loggers = {key[1]: loggers[key[1]] for key in keys if key[1] in loggers}
    for name, logger in [("", logging.root), *loggers.items()]:
        if type(logger) is not logging.PlaceHolder and (
            logger.level or logger.handlers or logger.filters or logger.disabled or not logger.propagate
        ):
            yield from _read_logger(logging, name, logger)


def _read_logger(logging: Any, name: str, logger: Any) -> Iterator[tuple[str, Any, Any]]:
    package = name.partition(".")[0]
    # A library sets its own logger up when it is imported, and only what was done after that travels.
    is_libraries = package in sys.modules and package != "__main__" and not is_own(package)
    module = package if is_libraries else "logging"
    if name and logger.level and (package, logger.level) != ("torch", _WARNING):
        yield module, ("level", name), logger.level
    if logger.disabled:
        yield module, ("disabled", name), True
    if not (is_libraries or logger.propagate):
        yield module, ("propagate", name), False
    if logger.filters and not is_libraries:
        yield module, ("filters", name), list(logger.filters)
    for handler in logger.handlers:
        destination = _destination(logging, handler)
        if destination and (os.path.isabs(destination) or not is_libraries):
            own = None if destination in _STREAMS or os.path.isabs(destination) else _Custom.of(handler)
            yield (
                module,
                ("handler", name, destination),
                (handler.level, handler.formatter, handler.filters[:], own),
            )


def _destination(logging: Any, handler: Any) -> str | None:
    """A stream's name, a file's path, or the name of a class. None for a handler that need not travel."""
    kind = type(handler)
    if kind is logging.NullHandler or kind.__module__.startswith("_pytest"):
        return None
    if isinstance(handler, logging.FileHandler):
        return str(handler.baseFilename)
    if kind is not logging.StreamHandler:
        return kind.__name__
    if isinstance(path := getattr(handler.stream, "name", None), str) and os.path.isfile(path):
        return os.path.abspath(path)
    return "stdout" if handler.stream in (sys.stdout, sys.__stdout__) else "stderr"


class _Custom:
    """Pickles as a copy of a handler of another class, or as None if that cannot be copied."""

    def __init__(self, handler: Any) -> None:
        self.handler = handler

    @classmethod
    def of(cls, handler: Any) -> "_Custom":
        """The same object each time, so that the setting counts as unchanged."""
        custom: _Custom = vars(handler).setdefault("_actorrt_copy", cls(handler))
        return custom

    def __reduce__(self) -> tuple[Any, ...]:
        from actorrt.actors.serialization.pickling import can_pickle

        state = {name: it for name, it in vars(self.handler).items() if name not in ("lock", "_actorrt_copy")}
        # One that only collects records, for a thread or for the program, would keep them in the worker.
        if type(self.handler).__name__ == "QueueHandler" or not can_pickle(state):
            return type(None), ()
        return _rebuild_handler, (type(self.handler), state)


def _rebuild_handler(kind: Any, state: dict[str, Any]) -> _Custom:
    handler = kind.__new__(kind)
    sys.modules["logging"].Handler.__init__(handler)
    vars(handler).update(state)
    return _Custom.of(handler)


def write(logging: Any, key: tuple[Any, ...], value: Any) -> None:
    what, name = key[:2]
    if what == "disable":
        logging.disable(0 if value is ABSENT else value)
    elif what == "capture warnings":
        logging.captureWarnings(value is not ABSENT)
    elif what == "level name":
        if value is not ABSENT:
            logging.addLevelName(name, value)
    elif what == "level":
        logging.getLogger(name).setLevel((0 if name else _WARNING) if value is ABSENT else value)
    elif what == "handler":
        _write_handler(logging, logging.getLogger(name), key[2], value)
    else:
        default: object = {"disabled": False, "propagate": True, "filters": []}[what]
        setattr(logging.getLogger(name), what, default if value is ABSENT else value)


def _write_handler(logging: Any, logger: Any, destination: str, value: Any) -> None:
    if value is not ABSENT and not (os.path.isabs(destination) or destination in _STREAMS or value[3]):
        destination = "stderr"  # Its lines then reach the caller, at least.
    handler = next((it for it in logger.handlers if _destination(logging, it) == destination), None)
    if value is ABSENT:
        logger.removeHandler(handler)
        return
    level, formatter, filters, custom = value
    if handler is None:
        logger.addHandler(handler := custom.handler if custom else _open(logging, destination))
    handler.level, handler.formatter, handler.filters = level, formatter, filters


def _open(logging: Any, destination: str) -> Any:
    """A file is only appended to, as the caller and other workers write it too."""
    if destination not in _STREAMS:
        with contextlib.suppress(OSError):  # This node may not have the folder.
            return logging.FileHandler(destination, encoding="utf-8")
    return logging.StreamHandler(sys.stdout if destination == "stdout" else sys.stderr)
