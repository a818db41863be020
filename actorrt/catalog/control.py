"""Waiting for a run and cancelling it, from any process that sees its folder."""

import asyncio
import contextlib
import os
from collections.abc import Callable

from actorrt.catalog.finding import find_run
from actorrt.catalog.reader import RunReader, read_run
from actorrt.errors import ActorrtError
from actorrt.runs import cancel_requests
from actorrt.runs.arguments import whole_number
from actorrt.runs.client import Display
from actorrt.storage import remote_files
from actorrt.storage.files import is_url, write_file
from actorrt.tune.summary import SweepSummary
from actorrt.tune.trial_state import ENDED

_POLL_S = 0.1
_REMOTE_POLL_S = 1.0
RESTART_S_MAX = 10.0


async def cancel(
    run: str | os.PathLike[str], *, trial: int | None = None, storage: str | os.PathLike[str] | None = None
) -> None:
    """Ask a run to save and stop, and return when it has stopped. You can resume it afterwards.

    A run or trial that has already ended is left as it is. This needs only the run's folder, and no cluster.

    Args:
        run: The run's name, folder or URL.
        trial: The number of one trial of a sweep. Only that trial is then stopped.
        storage: Where to look for a run by its name, `$ACTORRT_HOME/runs` by default.

    Example:
        ```python
        results = await tune.run(lambda config: {"loss": 0.5}, {})
        await actorrt.cancel(results.path)  # Usually called from another program, while the run is live.
        ```
    """
    reader = await asyncio.to_thread(lambda: read_run(find_run(run, storage)))
    if reader.is_old and reader.summary.is_live:
        raise ActorrtError(
            f"Release 0.1.0 is running {reader.run}, and cannot cancel a run. Stop its program instead."
        )
    if trial is not None:
        if not isinstance(reader.summary, SweepSummary):
            raise ActorrtError(f"This is a {reader.kind.noun}, which has no trials. Cancel the whole run.")
        reader.summary.find(str(whole_number("trial", trial, 0)))
    requests: set[str] = set()

    def is_done() -> bool:
        """A launch gets a new call when another agent takes over, so each call is asked."""
        if trial is not None and isinstance(reader.summary, SweepSummary):
            state = reader.summary.find(str(trial))
            if state.status in ENDED or state.is_cancelled:
                return True
        for call in reader.summary.ledger.calls[-1:]:
            if (path := cancel_requests.cancel_request(reader.run, call.call_id, trial)) not in requests:
                write_file(path, b"")
                requests.add(path)
        return False

    await follow(reader, until=is_done)
    for path in requests:
        with contextlib.suppress(OSError):
            await asyncio.to_thread(remote_files.delete if is_url(path) else os.unlink, path)


async def follow(reader: RunReader, display: Display | None = None, until: Callable[[], bool] = bool) -> None:
    """Keep `reader` up to date for as long as the run lives."""
    while may_be_live(reader) and not await asyncio.to_thread(until):
        await asyncio.sleep(_REMOTE_POLL_S if is_url(reader.run) else _POLL_S)
        await asyncio.to_thread(reader.refresh, display.on_record if display else id)
        if display:
            display.refresh()


def may_be_live(reader: RunReader) -> bool:
    """Whether a controller holds the run, or it has no end and may be between two controllers."""
    has_ended = reader.summary.ledger.end is not None
    return reader.summary.is_live or (not has_ended and cancel_requests.silence_s(reader.run) < RESTART_S_MAX)
