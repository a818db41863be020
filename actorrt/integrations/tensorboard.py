"""TensorBoard's event files. Each trial has one, which holds its history and is open only while written."""

import os
import time
from pathlib import Path

from actorrt.integrations.subjects import Position, Snapshot, identity_of
from actorrt.integrations.tracker import Tracker, Writer
from actorrt.storage.files import is_url


class TensorBoardCallback(Tracker):
    """A callback that writes a run's metrics and configs for TensorBoard, with a folder for each trial.

    Pass it in `callbacks` to `tune.run` or `train.run`. Its `write(results)` method copies a past run.
    Scalars are stored as 32-bit floats.

    Args:
        log_dir: A local folder, in which the files go under the run's name. By default they go to
            `<run>/tensorboard`. A run on remote storage needs a `log_dir`.

    Example:
        ```python
        from actorrt.integrations import TensorBoardCallback

        await tune.run(lambda config: {"loss": 0.5}, {}, callbacks=[TensorBoardCallback()])
        ```
    """

    def __init__(self, log_dir: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        if log_dir is not None and is_url(os.fspath(log_dir)):
            raise ValueError(f"log_dir must be a folder on this machine, not {log_dir!r}.")
        self._log_dir = None if log_dir is None else Path(log_dir).expanduser().absolute()
        try:
            import actorrt.integrations.tensorboard_events  # noqa: F401
        except ImportError as error:
            raise ImportError("This needs TensorBoard: pip install tensorboard.") from error

    def _open(self, run: str) -> Writer:
        if self._log_dir is None and is_url(run):
            raise ValueError(f"{run} is on remote storage, so TensorBoardCallback needs a local `log_dir`.")
        folder = self._log_dir / run.rpartition("/")[2] if self._log_dir else Path(run, "tensorboard")
        folder.mkdir(parents=True, exist_ok=True)
        return _EventFiles(folder, identity_of(run)).write


class _EventFiles:
    def __init__(self, folder: Path, identity: str) -> None:
        self._folder = folder
        self._suffix = f".actorrt-{identity}"
        self._unfinished: dict[str, tuple[Path, Position, str]] = {}  # With the configuration, by trial.

    def write(self, snapshot: Snapshot) -> None:
        from actorrt.integrations import tensorboard_events as events

        history, config = snapshot.history, repr(snapshot.config)
        ending = events.ending(snapshot)
        # It is forgotten meanwhile, so that a file that a failed write has torn is replaced.
        path, position, old_config = self._unfinished.pop(snapshot.trial_id, (None, Position(), ""))
        if path and path.exists() and position.is_on(history) and config == old_config:
            with path.open("ab") as file:
                file.write(events.scalars(history[position.length :]) + ending)
        else:
            folder = self._folder / snapshot.trial_id
            earlier = [
                old for old in folder.glob(f"events.out.tfevents.*{self._suffix}") if old.stat().st_size
            ]
            if ending and len(earlier) == 1 and _ends_with(earlier[0], ending):
                return
            folder.mkdir(parents=True, exist_ok=True)
            # A TensorBoard that is running reads each file once, in the order of their names.
            path = folder / f"events.out.tfevents.{time.time_ns() / 1e9:.6f}{self._suffix}"
            path.write_bytes(events.beginning(snapshot) + events.scalars(history) + ending)
            for replaced in earlier:
                replaced.write_bytes(b"")  # A reader never gets past a file that has vanished.
        if not ending:
            self._unfinished[snapshot.trial_id] = (path, Position.end_of(history), config)


def _ends_with(path: Path, ending: bytes) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - len(ending)))
        return file.read() == ending
