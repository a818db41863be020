"""A worker's part in warm starts: it teaches its template, and says when a fork was wrong."""

import logging
import os
from collections.abc import Callable

from actorrt.actors import worker_state
from actorrt.node import imports, protocol
from actorrt.node.environment import WriteGuard

logger = logging.getLogger("actorrt")

_BAD_CUDA_FORK = "Cannot re-initialize CUDA in forked subprocess"

_may_start_again = True
start_again: Callable[[str], None] | None = None  # How a worker that is past its start-up can, if it can.


def watch() -> None:
    imports.recorder.started.clear()
    WriteGuard(_on_late_variable).install()


def report_imports() -> None:
    if imports.recorder.started and worker_state.control is not None:
        teach([spec.name for spec in imports.recorder.take() if imports.is_installed(spec)])


def teach(modules: list[str]) -> None:
    if modules and worker_state.control is not None:
        worker_state.control.send(protocol.Imported(modules))


def start_later_workers_cold(reason: str) -> None:
    if worker_state.control is not None:
        worker_state.control.send(protocol.NeedsCold(reason, whole_job=False, start_again=False))


def past_startup() -> None:
    """Others may now have seen this worker's work, so it must not be run again from the top."""
    global _may_start_again
    _may_start_again = False
    report_imports()


def note_failure(message: str) -> None:
    if _BAD_CUDA_FORK in message and worker_state.control is not None:
        worker_state.control.send(
            protocol.NeedsCold("a forked worker could not use CUDA", whole_job=True, start_again=False)
        )


def _on_late_variable(reason: str) -> None:
    if worker_state.control is None or worker_state.control.connection.closed:
        return  # As in a child of the worker.
    worker_state.control.send(protocol.NeedsCold(reason, whole_job=False, start_again=_may_start_again))
    if _may_start_again:
        os._exit(0)
    if start_again is not None:
        start_again(reason)
    logger.warning(
        "actorrt: in this worker a setting comes too late: %s, which its template had already "
        "imported. Later workers of its kind start cold. To avoid both, set it with options(env=...).",
        reason,
    )
