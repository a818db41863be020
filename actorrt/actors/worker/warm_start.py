"""A worker's part in warm starts: it reports its imports, and whether it should not have been forked."""

from actorrt.actors import worker_state
from actorrt.node import imports, protocol
from actorrt.node.template.import_guard import guard

_BAD_CUDA_FORK = "Cannot re-initialize CUDA in forked subprocess"


def watch() -> None:
    imports.recorder.started.clear()
    guard.install(report_imports)


def report_imports() -> None:
    # A child of the worker has a closed line, and keeps what it has recorded.
    if imports.recorder.started and worker_state.control and not worker_state.control.connection.closed:
        send_imports(imports.recorder.take_entries())


def send_imports(modules: list[str]) -> None:
    if modules and worker_state.control is not None:
        worker_state.control.send(protocol.Imported(modules))


def note_failure(message: str) -> None:
    if _BAD_CUDA_FORK in message and worker_state.control is not None:
        worker_state.control.send(protocol.NeedsCold("a forked worker could not use CUDA"))
