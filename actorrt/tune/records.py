"""The records of a sweep. docs/reference/run-format.md says more of each.

`key` is a trial's number. `time_s` is None in the records of release 0.1.0.
"""

from typing import Any, NamedTuple

from actorrt.gang.bundles import Bundles
from actorrt.runs.records import RECORDS


@RECORDS
class TrialAdded(NamedTuple):
    key: int
    config: bytes
    is_exact: bool  # If not, `config` only describes some values, and `draws` can rebuild them.
    draws: dict[str, Any]  # By path. A `sample_from` value that is not plain data is only described.
    generators: list[Any] | None = None  # Where the sampler's random generators stood after these draws.


@RECORDS
class RetentionChanged(NamedTuple):
    """These limits on checkpoints hold from now on, also for the trials that have ended."""

    num_to_keep: int | None
    num_to_keep_in_all: int | None


@RECORDS
class TrialQueued(NamedTuple):
    """An attempt waits to be placed. The results after `iteration` no longer count."""

    key: int
    generation: int
    iteration: int


@RECORDS
class TrialStarted(NamedTuple):
    key: int
    time_s: float | None = None


@RECORDS
class TrialSaved(NamedTuple):
    key: int
    name: str
    iteration: int


@RECORDS
class TrialCheckpointsDiscarded(NamedTuple):
    key: int
    names: list[str]


@RECORDS
class StopDecided(NamedTuple):
    """The trial ends at `iteration`. It runs there again if its last checkpoint is lost uncommitted."""

    key: int
    iteration: int
    saved_iteration: int


@RECORDS
class PauseDecided(NamedTuple):
    """It is to pause at its first checkpoint from `iteration` on."""

    key: int
    iteration: int
    resources: Bundles | None  # For afterwards.


@RECORDS
class TrialPaused(NamedTuple):
    key: int


@RECORDS
class TrialResized(NamedTuple):
    key: int
    resources: Bundles


@RECORDS
class TrialExploited(NamedTuple):
    """It goes on from the donor's checkpoint, which is in the lender's folder."""

    key: int
    donor: int
    lender: int | None
    name: str
    iteration: int
    result: dict[str, Any]
    changes: bytes


@RECORDS
class TrialRetried(NamedTuple):
    key: int
    type_name: str
    message: str
    traceback: str
    time_s: float | None = None


@RECORDS
class TrialFailed(NamedTuple):
    key: int
    type_name: str
    message: str
    traceback: str
    time_s: float | None = None


@RECORDS
class TrialInterrupted(NamedTuple):
    """The attempt has ended through no fault of its own."""

    key: int


@RECORDS
class TrialCancelled(NamedTuple):
    """It stays paused until the sweep is resumed."""

    key: int


@RECORDS
class TrialPruned(NamedTuple):
    """Its scheduler has given up on it. `TrialTerminated` follows."""

    key: int


@RECORDS
class TrialTerminated(NamedTuple):
    key: int
    time_s: float | None = None


@RECORDS
class TrialRevived(NamedTuple):
    """A failed or cancelled trial is queued again, with its retries restored."""

    key: int
