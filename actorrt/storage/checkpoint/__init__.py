"""A committed checkpoint, and the rule for which ones to keep."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from actorrt.storage.checkpoint.rank_files import RANKS_FOLDER
from actorrt.storage.files import is_url
from actorrt.storage.metrics import Mode, check_mode


class Checkpoint:
    """A folder that holds what a trial or a rank has reported. Treat it as read-only.

    You can use it as a path. `checkpoint / name` is one file in it, and `load()` returns a reported `state`.
    From remote storage, `checkpoint / name` downloads only that file or folder, and any other use as a path
    downloads everything. Downloads are deleted when this process ends.

    Args:
        path: The checkpoint's folder or URL.
        metrics: The metrics that were reported with it, which become the attribute `metrics`.

    Example:
        ```python
        checkpoint = actorrt.Checkpoint("pretrained")
        assert (checkpoint / "model.pt").name == "model.pt"
        ```
    """

    __slots__ = ("_path", "metrics")
    _own_folder = ""  # Only a `RankCheckpoint` has one.

    def __init__(self, path: str | os.PathLike[str], *, metrics: dict[str, Any] | None = None) -> None:
        path = os.fspath(path)
        self._path = path.rstrip("/") if is_url(path) else os.path.abspath(path)
        self.metrics: dict[str, Any] = {} if metrics is None else metrics

    @property
    def uri(self) -> str:
        """The checkpoint's location as a URL, such as `file:///...` or `s3://...`."""
        return self._path if is_url(self._path) else Path(self._path).as_uri()

    def local(self) -> Path:
        """Return the whole checkpoint as a folder on this machine. A remote one is downloaded first."""
        return Path(self._fetch("."))

    def load(self) -> Any:
        """Return the `state` that was given to `report`, with its tensors on the CPU.

        This unpickles the state, so use it only on runs that you trust. A rank gets its own state, or the
        lowest rank's if it reported none. Any other process gets the lowest rank's.

        In a process with a process group, DTensors load as DTensors, and every rank must call this. If the
        world size has changed, the first dimension of the mesh that can absorb the change is resized.
        Without a process group, DTensors load as whole tensors.

        Raises:
            ValueError: The world size has changed, and the ranks' states differed in more than DTensors and
                batch norm's statistics.
        """
        from actorrt.storage.checkpoint.state.loading import with_shards_restored

        return with_shards_restored(self._read_own_state(), self._read_all_states)

    def __truediv__(self, name: str | os.PathLike[str]) -> Path:
        return Path(self._fetch(os.fspath(name)), name)

    def __fspath__(self) -> str:
        return self._fetch(".")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Checkpoint) and other._path == self._path

    def __hash__(self) -> int:
        return hash(self._path)

    def __str__(self) -> str:
        return self._path

    def __repr__(self) -> str:
        return f"Checkpoint({self._path!r})"

    def _fetch(self, part: str) -> str:
        if not is_url(self._path):
            return self._path
        from actorrt.storage.checkpoint.remote_checkpoints import fetch

        return fetch(self._path, part, self._own_folder)

    def _read_own_state(self) -> Any:
        from actorrt.storage.checkpoint.state.loading import read_own

        return read_own(self._fetch, self._path)

    def _read_all_states(self) -> list[Any]:
        from actorrt.storage.checkpoint.state.loading import read_all

        return read_all(Checkpoint(self._stored_path)._fetch)

    @property
    def _stored_path(self) -> str:
        return self._path


class ViewCheckpoint(Checkpoint):
    """A folder of links to a checkpoint on a disk, with the files of one rank in place of other ranks'."""

    __slots__ = ("_stored",)

    def __init__(self, view: str, stored: str, *, metrics: dict[str, Any]) -> None:
        super().__init__(view, metrics=metrics)
        self._stored = stored

    @property
    def _stored_path(self) -> str:
        return self._stored


class RankCheckpoint(Checkpoint):
    """A checkpoint on remote storage, with the files that one rank saved in place of other ranks'."""

    __slots__ = ("_own_folder",)

    def __init__(self, url: str, own_folder: str, *, metrics: dict[str, Any]) -> None:
        super().__init__(url, metrics=metrics)
        self._own_folder = own_folder


class ResizedCheckpoint(Checkpoint):
    """A checkpoint that another number of ranks saved. It refuses the files in which those differed."""

    __slots__ = ("_rank_specific", "_saved_by")

    def __init__(
        self, path: str, rank_specific: Sequence[str], saved_by: int, *, metrics: dict[str, Any]
    ) -> None:
        super().__init__(path, metrics=metrics)
        self._rank_specific, self._saved_by = rank_specific, saved_by

    def _fetch(self, part: str) -> str:
        wanted = Path(os.path.normpath(part))
        for name in self._rank_specific:
            if wanted.is_relative_to(name) or Path(name).is_relative_to(wanted):
                raise ValueError(
                    f"The {self._saved_by} ranks that saved {self} had different contents for {name!r}, so "
                    "no copy is known to be right at another world size. If the lowest rank's will do, read "
                    "actorrt.Checkpoint(str(checkpoint)), or save it on rank 0 only. That checkpoint has the "
                    f"others in {RANKS_FOLDER}/. Or resume with {self._saved_by} ranks."
                )
        return super()._fetch(part)

    def _read_own_state(self) -> Any:
        from actorrt.storage.checkpoint.state.loading import find_difference

        if difference := find_difference(self._read_all_states() or [None]):
            raise ValueError(
                f"The {self._saved_by} ranks that saved {self} had different values for {difference}, so "
                "none is known to be right at another world size. If the lowest rank's will do, call "
                f"actorrt.Checkpoint(str(checkpoint)).load(). Or resume with {self._saved_by} ranks."
            )
        return Checkpoint(self._path)._read_own_state()


@dataclass(frozen=True)
class CheckpointConfig:
    """Which checkpoints a run keeps. Pass it as `checkpoints=` to `tune.run` or `train.run`.

    Args:
        num_to_keep: How many of the best checkpoints to keep, besides the latest. In a sweep this counts
            for each trial. The default keeps all.
        metric: The metric that ranks checkpoints. A sweep's own is the default. With no metric, the newest
            checkpoints are kept.
        mode: `"min"` or `"max"`: which values of `metric` are best. A sweep's own is the default.
        num_to_keep_in_all: In a sweep, how many checkpoints to keep over all finished trials together.

    Example:
        ```python
        best_two = actorrt.CheckpointConfig(num_to_keep=2, metric="loss", mode="min")
        ```
    """

    num_to_keep: int | None = None
    metric: str | None = None
    mode: Mode | None = None
    num_to_keep_in_all: int | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name in ("num_to_keep", "num_to_keep_in_all"):
            if (keep := getattr(self, name)) is not None and (type(keep) is not int or keep < 1):
                raise ValueError(f"{name} must be a whole number from 1, or None to keep all, not {keep!r}.")
        if self.metric is not None and not isinstance(self.metric, str):
            raise TypeError(f"metric must be the name of a reported metric, not {self.metric!r}.")
        check_mode(self.mode)
