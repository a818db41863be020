"""How a run's controller and other programs reach each other through the run's folder.

That works whichever cluster the run is on, and whoever may write to the folder may cancel the run. A request
names the call that it is meant for, so one that nobody took cannot cancel a later resume.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable

from actorrt.storage.files import is_url
from actorrt.storage.run_folder import journal_path, names_in

_POLL_S = 0.25
_REMOTE_POLL_S = 2.0
_WHOLE_RUN = "run"


def request_prefix(call_id: str) -> str:
    return f"cancel-{call_id}-"


def cancel_request(run: str, call_id: str, trial: int | None) -> str:
    """The path of the empty file that asks for it."""
    return f"{run}/{request_prefix(call_id)}{_WHOLE_RUN if trial is None else trial}"


async def serve(run: str, call_id: str, on_cancel: Callable[[int | None], None]) -> None:
    """In the controller: keep showing that it lives, and pass on each request for as long as it stands."""
    while True:
        for trial in await asyncio.to_thread(poll, run, call_id) if is_url(run) else poll(run, call_id):
            on_cancel(trial)
        await asyncio.sleep(_REMOTE_POLL_S if is_url(run) else _POLL_S)


def poll(run: str, call_id: str) -> list[int | None]:
    """Show that the run's holder lives, and list the trials to cancel. None stands for the whole run."""
    prefix, targets = request_prefix(call_id), []
    with contextlib.suppress(OSError):  # The journal reports an outage.
        targets = [name.removeprefix(prefix) for name in names_in(run) if name.startswith(prefix)]
        if not is_url(run):
            os.utime(f"{journal_path(run)}/lock")
    return [None if it == _WHOLE_RUN else int(it) for it in targets if it == _WHOLE_RUN or it.isdecimal()]


def silence_s(run: str) -> float:
    """How long ago a controller last showed that it lives.

    The journal's lock alone does not tell: it is free while a controller restarts, and some file systems do
    not share locks between hosts. On remote storage the lease covers both.
    """
    with contextlib.suppress(OSError):
        return time.time() - os.path.getmtime(f"{journal_path(run)}/lock")
    return float("inf")
