"""`report`, `get_checkpoint` and `new_checkpoint`: what training code calls, in a run or on its own."""

import atexit
import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from actorrt.gang.plain_metrics import TrimmedMetrics, as_metrics
from actorrt.storage.checkpoint import Checkpoint

if TYPE_CHECKING:
    from actorrt.storage.checkpoint.state.file import CheckedState


class Destination(Protocol):
    """Where this process's reports go."""

    restored: Checkpoint | None
    saver: Callable[[str], None] | None

    def stage(self) -> str:
        """Make an empty folder for a checkpoint."""

    def report(
        self,
        metrics: dict[str, Any],
        folder: str | None,
        step: int | None,
        wait: bool,
        state: "CheckedState | None",
    ) -> None: ...


class _Standalone:
    """Outside a run nothing is kept: reports are checked and dropped, and so are staged folders."""

    restored: Checkpoint | None = None
    saver: Callable[[str], None] | None = None

    def __init__(self) -> None:
        self._staged: dict[str, int] = {}  # With the process that made each.

    def stage(self) -> str:
        import tempfile  # Not in every trial.

        if not self._staged:
            atexit.unregister(self._clean_up)
            atexit.register(self._clean_up)
        folder = tempfile.mkdtemp(prefix="actorrt-checkpoint-")
        self._staged[folder] = os.getpid()
        return folder

    def report(
        self,
        metrics: dict[str, Any],
        folder: str | None,
        step: int | None,
        wait: bool,
        state: "CheckedState | None",
    ) -> None:
        if folder is not None and folder in self._staged:
            del self._staged[folder]
            _remove(folder)

    def _clean_up(self) -> None:
        for folder, pid in self._staged.items():
            if pid == os.getpid():
                _remove(folder)


def _remove(folder: str) -> None:
    import shutil  # `tempfile` has imported it by now.

    shutil.rmtree(folder, ignore_errors=True)


_destination: Destination = _Standalone()


def send_reports_to(destination: Destination) -> None:
    global _destination
    _destination = destination


def is_in_run() -> bool:
    """Whether reports are kept."""
    return not isinstance(_destination, _Standalone)


def save_on_request(saver: Callable[[str], None]) -> None:
    """Let the controller have `saver` fill a folder, from within a `report` that waits for a decision."""
    _destination.saver = saver


def report(
    metrics: Mapping[str, Any] | float,
    *,
    checkpoint: str | os.PathLike[str] | None = None,
    state: Any = None,
    step: int | None = None,
    wait: bool = False,
) -> None:
    """Record one iteration's metrics and, optionally, its checkpoint: a `state`, a folder of files, or both.

    A `state` is dicts, lists and tuples of tensors, arrays and plain values. It is copied into the node's
    memory, and written to storage in the background; `Checkpoint.load` returns it.
    A folder from `new_checkpoint` is taken as it is; any other is copied first. With `wait`, this
    returns only once all is on the disk. If the trial is to stop here, this unwinds the function.
    """
    if step is not None:
        if not hasattr(step, "__index__"):
            raise TypeError(f"step must be an integer, not {step!r}.")
        step = operator.index(step)
    checked = None
    if state is not None:
        from actorrt.storage.checkpoint.state.file import check

        checked = check(state)
    folder = None if checkpoint is None else _folder(checkpoint)
    report_to(_destination, metrics, folder, step, wait, checked)


def report_to(
    destination: Destination,
    metrics: object,
    folder: str | None = None,
    step: int | None = None,
    wait: bool = False,
    state: "CheckedState | None" = None,
) -> None:
    """If a metric is too large, the others and the checkpoint are committed before the error is raised."""
    plain = as_metrics(metrics)
    if type(plain) is TrimmedMetrics:
        destination.report(dict(plain), folder, step, True, state)
        raise plain.error
    destination.report(plain, folder, step, wait, state)


def get_checkpoint() -> Checkpoint | None:
    """The checkpoint that this attempt should start from, or None if it starts from nothing."""
    return _destination.restored


def new_checkpoint() -> Path:
    """An empty folder to fill and pass to `report`, which takes it without copying."""
    return Path(_destination.stage())


def _folder(checkpoint: object) -> str:
    if not isinstance(checkpoint, str | os.PathLike):
        raise TypeError(
            f"checkpoint must be the path of a folder, not a {type(checkpoint).__name__}. "
            "Save your files into actorrt.new_checkpoint() and pass that."
        )
    folder: str = os.path.abspath(checkpoint)
    if not os.path.isdir(folder):
        raise NotADirectoryError(
            f"The checkpoint {folder} is not a folder. Save your files into actorrt.new_checkpoint() and "
            "pass that; each such folder can be reported once."
        )
    return folder
