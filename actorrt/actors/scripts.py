"""Running a user's Python script in this process, as `python script.py` or `python -m module` would."""

import builtins
import contextlib
import os
import runpy
import shutil
import sys
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from types import ModuleType

from actorrt.node import import_hooks


def script_arguments(words: list[str]) -> list[str] | None:
    """`script.py ...` or `-m module ...`, if that is all that the command asks of this very interpreter."""
    if words[0].endswith(".py"):
        return words
    program = shutil.which(words[0])
    if program is None or not os.path.samefile(program, sys.executable):
        return None
    if not os.path.samefile(os.path.dirname(program), os.path.dirname(sys.executable)):
        return None  # The same binary, in another virtual environment.
    rest = words[2:] if words[1:2] == ["-u"] else words[1:]
    is_script = bool(rest) and rest[0].endswith(".py") and not rest[0].startswith("-")
    return rest if is_script or (rest[:1] == ["-m"] and len(rest) > 1) else None


def import_root(arguments: list[str]) -> str:
    """What Python would put first on the import path."""
    return os.getcwd() if arguments[0] == "-m" else os.path.dirname(os.path.realpath(arguments[0]))


@contextlib.contextmanager
def path_of_script(arguments: list[str] | None) -> Iterator[None]:
    """Give this process the script's import path for the block. None stands for another program."""
    path = sys.path[:]
    sys.path[: 0 if sys.flags.safe_path else 1] = [import_root(arguments)] if arguments else []
    try:
        yield
    finally:
        sys.path[:] = path


def run_main(arguments: list[str]) -> None:
    # A lasting module, unlike `runpy.run_path`'s, so that threads and exit handlers can pickle its classes.
    main = sys.modules["__main__"] = ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    if "__mp_main__" in sys.modules:  # multiprocessing's alias, which spawned children pickle by.
        sys.modules["__mp_main__"] = main
    if sys.path[:1] != [root := import_root(arguments)]:
        sys.path.insert(0, root)
    sys.orig_argv = [sys.executable, *arguments]
    if arguments[0] == "-m":
        sys.argv = ["-m", *arguments[2:]]
        vars(runpy)["_run_module_as_main"](arguments[1])
    else:
        sys.argv, path = list(arguments), os.path.abspath(arguments[0])
        loader = SourceFileLoader("__main__", path)
        vars(main).update(__file__=path, __cached__=None, __loader__=loader)
        source = import_hooks.pinned.old_source(path) if import_hooks.pinned else None
        exec(
            compile(loader.get_data(path) if source is None else source, path, "exec", dont_inherit=True),
            vars(main),
        )


def show_error(error: BaseException) -> None:
    """Print an error as the interpreter would, with a traceback that begins at the script."""
    frames = error.__traceback__
    while frames and str(frames.tb_frame.f_globals.get("__name__")).startswith("actorrt."):
        frames = frames.tb_next
    error.__traceback__ = frames
    sys.excepthook(type(error), error, frames)
