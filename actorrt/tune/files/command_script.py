"""Running a Python script in a fork of its trial's process, which has the template's imports already.

The trial's own process only reads the output. So the script may crash, exec or hold the GIL, and it is
stopped by signals like any other command.
"""

import atexit
import contextlib
import os
import random
import signal
import sys
import threading
from typing import IO, Any, NoReturn

from actorrt.actors import scripts
from actorrt.actors.worker import exiting, warm_start
from actorrt.gang.rank import reporting
from actorrt.node import imports
from actorrt.node.template.preloaded import preloaded
from actorrt.wire.frames import ProtocolError, pack, unpack


def comes_too_late(env: dict[str, str]) -> bool:
    """Whether the template's imports may have needed one of these variables."""
    changed = (name for name, value in env.items() if os.environ.get(name) != value)
    return any(map(preloaded.readers_of, changed))


def become_script(arguments: list[str], env: dict[str, str], notes: IO[bytes], random_state: Any) -> NoReturn:
    """In the fork. What it learns about warm starts goes to `notes`, for `pass_on`."""
    code = 1
    try:
        os.environ.update(env)
        random.setstate(random_state)  # The trial may be seeded, and a fork reseeds this generator.
        reporting.send_reports_to(reporting._Standalone())  # As in a script that was started by hand.
        stdout: Any = sys.stdout
        stdout.reconfigure(line_buffering=True)
        _Learner(notes)
        code = _run_main(arguments)
    finally:
        exiting.leave(code, None, _drop_globals)


def _drop_globals() -> None:
    """Finalise the script's objects, newest first, so that each still finds what was defined before it.

    Libraries are not torn down: that is slow, and unsound without the exit handlers that the template kept.
    """
    threading.excepthook = lambda _: None  # A daemon thread may now miss a name.
    names = vars(sys.modules["__main__"])
    while names:
        names.popitem()


def pass_on(notes: IO[bytes]) -> None:
    """Teach the template what the ended script imported."""
    notes.seek(0)
    with contextlib.suppress(ProtocolError):  # It was killed first.
        warm_start.send_imports(unpack(notes.read()))


class _Learner:
    def __init__(self, notes: IO[bytes]) -> None:
        self._fd = notes.fileno()
        self._pid = os.getpid()
        self._modules: list[str] = []
        imports.recorder.started.clear()
        atexit.register(self._write)
        signal.signal(signal.SIGTERM, self._on_sigterm)  # Most trials of an ASHA sweep end this way.

    def _write(self) -> None:
        if os.getpid() == self._pid:
            self._modules += imports.recorder.take_entries()
            with contextlib.suppress(OSError):
                os.pwrite(self._fd, pack(self._modules), 0)

    def _on_sigterm(self, *_: object) -> None:
        self._write()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGTERM)


def _run_main(arguments: list[str]) -> int:
    try:
        scripts.run_main(arguments)
    except SystemExit as exit_request:
        return exiting.code_of(exit_request)
    except BaseException as error:
        scripts.show_error(error)
        return 1
    return 0
