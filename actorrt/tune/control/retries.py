"""Whether a trial that has failed runs again, and on which nodes it should not."""

from actorrt.gang.control.commands import Outbox, ShowNotice
from actorrt.gang.control.core import Gang
from actorrt.gang.control.distributed_gang import DistributedGang
from actorrt.gang.messages import Failure
from actorrt.runs.core import RestartBudget
from actorrt.runs.repeats import BAD_NODE, NO_PROGRESS, FailureStreak, FirstCauses, point_of
from actorrt.tune.trial_state import TrialState


class Retries:
    def __init__(self, max_failures: int, outbox: Outbox) -> None:
        self._max_failures = max_failures
        self._outbox = outbox
        self._repeats: dict[int, tuple[FailureStreak, FirstCauses]] = {}  # Of trials that were retried.
        self._avoided: set[tuple[int, str]] = set()  # The trials and nodes that the user was told of.

    def on_failed(self, trial: TrialState, gang: Gang, failure: Failure) -> tuple[bool, Failure]:
        """Return whether to retry, and the failure as it should be recorded."""
        if failure.place:
            failure = failure._replace(message=f"{failure.message} (first in {failure.place})")
        streak, causes = self._repeats.pop(trial.number, (FailureStreak(), FirstCauses()))
        streak.add(point_of(gang, trial.last_result), gang.steps)
        if self._max_failures < 0 and streak.is_fruitless:
            return False, failure._replace(message=f"{failure.message} ({NO_PROGRESS})", exception=None)
        if not gang.may_retry or RestartBudget(self._max_failures).is_spent(trial.failures + 1):
            return False, failure
        self._repeats[trial.number] = streak, causes
        if (node_id := causes.blame(failure)) and node_id not in trial.bad_nodes:
            trial.bad_nodes += (node_id,)
        return True, failure

    def on_placed(self, trial: TrialState, gang: Gang) -> None:
        """Tell the user, once, of each bad node that the trial has left."""
        if not isinstance(gang, DistributedGang):
            return
        for node_id in sorted(set(trial.bad_nodes).difference(slot.node_id for slot in gang.slots)):
            if (gang.key, node_id) not in self._avoided:
                self._avoided.add((gang.key, node_id))
                notice = f"Node {node_id} {BAD_NODE}, so this trial goes on elsewhere."
                self._outbox.commands.append(ShowNotice(gang.key, notice))
