"""What both shells of a sweep's core do for its driver."""

from actorrt.actors.nodes import nodes
from actorrt.gang.driver import Launch
from actorrt.gang.program import Program
from actorrt.gang.request import Request
from actorrt.resources.selectors import SelectorArgument
from actorrt.storage.files import write_file_soon
from actorrt.storage.remote import Superseded
from actorrt.tune.configs import config_json
from actorrt.tune.errors import TuneError
from actorrt.tune.ledger import Ledger
from actorrt.tune.trial import trial_folder


class TrialLauncher:
    def __init__(self, ledger: Ledger, label_selector: SelectorArgument, always_group: bool) -> None:
        self._ledger = ledger
        self._label_selector = label_selector
        self._always_group = always_group
        self._requests: dict[str, Request] = {}

    def prepare(self, key: int, program: Program) -> Launch:
        trial, folder = self._ledger.trials[key], trial_folder(self._ledger.run, key)
        write_file_soon(f"{folder}/params.json", config_json(trial.config).encode())
        if (shape := repr(trial.resources)) not in self._requests:
            self._requests[shape] = Request(
                trial.resources, self._label_selector, always_group=self._always_group
            )
        context = {"trial_id": trial.id}
        return Launch(f"trial {trial.id}", trial.config, context, program, self._requests[shape])


def explain_halt(run: str, error: Exception) -> Exception:
    if not isinstance(error, OSError):
        return error
    if isinstance(error, Superseded):
        return TuneError(f"The sweep in {run} stops here: {error.strerror}.")
    return TuneError(
        f"Cannot write to {run}: {error}. Fix that, then run the sweep again with this "
        "folder's name and storage to resume it."
    )


async def node_totals() -> list[dict[str, float]]:
    return [dict(node.resources) for node in await nodes() if node.alive]
