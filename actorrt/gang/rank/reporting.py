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
    should_restore: bool  # Until the code has asked for `restored`.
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
    should_restore = False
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
    """End one iteration of a trial or a rank: record its metrics and, optionally, a checkpoint.

    If the trial is to stop here, this raises an exception that `except Exception` does not catch. Outside a
    run it checks its arguments and records nothing, so the same function also works on its own.

    Args:
        metrics: A dict of numbers, strings, None, numpy or torch values, and lists and dicts of these. A
            bare number means `{"value": number}`. The lists and arrays may hold 1,000,000 values in all.
        checkpoint: A folder of files to keep. A folder from `new_checkpoint()` is moved into place. Any
            other is copied, and must be this trial's own.
        state: Dicts, lists and tuples of tensors, arrays and other values that can be pickled. They are
            copied into the node's memory, and written to storage in the background. A state that still
            waits to be written may be replaced by a newer one. `Checkpoint.load` returns it. As with
            `torch.save`, a view takes its whole base tensor along, so clone a small slice of a large one.
        step: Your own step number, which is recorded as the metric `step`. All ranks must give the same.
        wait: Whether to return only once the metrics and the checkpoint are in storage.

    Raises:
        MemoryError: The node has no room for `state`. It holds up to two states for each of its ranks, and
            two for each rank of the node that it backs up.

    Example:
        ```python
        def fit(config):
            for epoch in range(3):
                actorrt.report({"loss": 1 / (epoch + 1)}, state={"epoch": epoch})

        async with actorrt.init():
            [trial] = await tune.run(fit, {})
        assert trial.checkpoint.load() == {"epoch": 2}
        ```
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
    """Return the checkpoint that this trial or rank should continue from, or None if it starts afresh.

    Code that reports checkpoints should load this one, because the run counts on from its iteration. A trial
    that never calls this trains from the beginning, and its reports up to that iteration are skipped.

    Example:
        ```python
        saved = actorrt.get_checkpoint()
        start = saved.load()["epoch"] + 1 if saved else 0
        for epoch in range(start, 3):
            actorrt.report({"loss": 1 / (epoch + 1)}, state={"epoch": epoch})
        ```
    """
    _destination.should_restore = False
    return _destination.restored


def new_checkpoint() -> Path:
    """Return an empty folder for a checkpoint's files. `report` takes this folder without copying it.

    Do not write to the folder after you have reported it.

    Example:
        ```python
        folder = actorrt.new_checkpoint()
        (folder / "epoch.txt").write_text("3")
        actorrt.report({"loss": 0.25}, checkpoint=folder)
        ```
    """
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
