"""Copies what a script gives to `wandb.log` and `run.summary` to its trial, as lines of JSON on a named pipe.

It may run in an environment without actorrt, so it imports only the standard library.
"""

import atexit
import functools
import json
import os
import signal
import sys
import threading
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from typing import Any

PIPE_VARIABLE = "ACTORRT_WANDB_PIPE"
FOLDER = os.path.dirname(__file__)
_RUN_MODULE = "wandb.sdk.wandb_run"
_TEXT_CHARS_MAX = 1000


def install() -> None:
    if _RUN_MODULE in sys.modules:
        _watch(sys.modules[_RUN_MODULE])
    else:
        sys.meta_path.insert(0, _WatchOnImport())


class _WatchOnImport:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec: Any = PathFinder.find_spec(name, path) if name == _RUN_MODULE else None
        if spec is not None:
            execute = spec.loader.exec_module

            def exec_module(module: Any) -> None:
                execute(module)
                _watch(module)

            spec.loader.exec_module = exec_module
        return spec


def _watch(module: Any) -> None:
    log, summarize = module.Run.log, module.Run._summary_update_callback

    @functools.wraps(log)
    def log_and_send(run: Any, data: Any, *args: Any, **keywords: Any) -> None:
        values = _scalars(data)  # First, because the library may change `data`.
        log(run, data, *args, **keywords)
        _exit_on_sigterm()
        _send(values)

    @functools.wraps(summarize)
    def summarize_and_send(run: Any, record: Any) -> None:
        values = _scalars({".".join(item.key): item.value for item in record.update})
        summarize(run, record)
        _exit_on_sigterm()
        _send(values)

    module.Run.log, module.Run._summary_update_callback = log_and_send, summarize_and_send


def _exit_on_sigterm() -> None:
    """Have a stopped trial run its exit handlers, without which the library loses what it has buffered."""
    handler, pid = signal.getsignal(signal.SIGTERM), os.getpid()
    is_warm_start = getattr(handler, "__module__", None) == "actorrt.tune.files.command_script"
    is_unhandled = handler == signal.SIG_DFL or is_warm_start
    if not is_unhandled or threading.current_thread() is not threading.main_thread():
        return

    def leave(number: int, frame: object) -> None:
        if os.getpid() != pid:  # A fork, such as a data loader's worker.
            signal.signal(number, signal.SIG_DFL)
            os.kill(os.getpid(), number)
        sys.exit(128 + number)

    signal.signal(signal.SIGTERM, leave)
    atexit.register(signal.signal, signal.SIGTERM, signal.SIG_IGN)  # This runs before the library's handler.


def _scalars(data: Any, prefix: str = "") -> "dict[str, Any]":
    """Numbers and short texts, with W&B's dotted names for nested ones. Media and arrays are left out."""
    values = {}
    for key, value in data.items() if hasattr(data, "items") else ():
        name = f"{prefix}{key}"
        if isinstance(value, dict):
            values.update(_scalars(value, f"{name}."))
            continue
        if hasattr(value, "shape") and all(size == 1 for size in value.shape):
            value = value if hasattr(value, "item") or not hasattr(value, "numpy") else value.numpy()
            value = value.item() if hasattr(value, "item") else None
        is_scalar = isinstance(value, (int, float, str)) and len(str(value)) <= _TEXT_CHARS_MAX
        if is_scalar and not name.startswith("_"):
            values[name] = value
    return values


def _send(values: "dict[str, Any]") -> None:
    if not values:
        return
    try:
        # A script may close descriptors, so it is opened each time. With no reader, this fails at once.
        fd = os.open(os.environ[PIPE_VARIABLE], os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(fd, True)
        with open(fd, "wb") as pipe:
            pipe.write(f"{json.dumps(values)}\n".encode())
    except (KeyError, OSError):
        pass  # This process has left its trial.


if __name__ == "sitecustomize":
    install()
    # This file hides the environment's own, which must still run.
    own = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != FOLDER])
    if own is not None and own.loader is not None:
        own.loader.exec_module(module_from_spec(own))
