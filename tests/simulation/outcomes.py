"""What a finished run has to look like on the disk, whatever happened on the way."""

from random import Random

from actorrt.elastic.ledger import ElasticLedger
from actorrt.runs.records import RECORDS
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.search.searchers import trial_seed
from tests.simulation.invariants import ALL_ENDS, FENCED, NOTHING_LOST, Violation, folder_of
from tests.simulation.users import SweepUser


def check_run(world, user):
    records = world.witness.records(user.run)
    _require(user.followed == records[: len(user.followed)], NOTHING_LOST, "its caller saw other records")
    kept = (_check_sweep if isinstance(user, SweepUser) else _check_training)(user, records)
    found = {
        path for path, _, _ in world.disk.walk(user.run) if path.rpartition("/")[2].startswith("checkpoint_")
    }
    _require(kept <= found, NOTHING_LOST, f"{sorted(kept - found)} are gone")
    is_tidy = found <= kept or user.run in world.witness.may_have_litter
    _require(is_tidy, ALL_ENDS, f"{sorted(found - kept)} were never deleted")


def _require(holds, invariant, detail):
    if not holds:
        raise Violation(invariant, detail)


def _check_history(history):
    steps = [(result["steps"], result["training_iteration"]) for result in history]
    _require(steps == [(n + 1, n + 1) for n in range(len(steps))], NOTHING_LOST, f"a history is {steps}")


def _check_sweep(user, records):
    ledger, ended, steps = SweepLedger(user.run, user.settings), set(), user.function.steps
    for record in records:
        match record:
            case ["TrialTerminated", number]:
                ended.add(number)
            case ["TrialQueued" | "Reported" | "TrialSaved", number, *_]:
                _require(number not in ended, FENCED, f"{record} follows its trial's end")
            case ["TrialExploited", _, donor, _, _, iteration, result, _]:
                is_own = ledger.states[donor].history[iteration - 1] == result
                _require(is_own, FENCED, f"{record} is from a line that its donor has left")
        ledger.apply(RECORDS.decode(record))
    trials = ledger.states
    _require(len(ended) == len(trials) == user.plan.num_samples, ALL_ENDS, f"only {ended} have ended")
    for trial in trials:
        _check_history(trial.history)
        lengths = {"fifo": [steps], "pbt": [steps], "asha": [1, 2, 4, steps]}.get(user.scheduler)
        is_whole = len(trial.history) in (lengths or range(1, steps + 1))
        _require(is_whole, NOTHING_LOST, f"trial {trial.id} has {len(trial.history)} results")
        if not trial.lineage:
            drawn = {"x": Random(trial_seed(ledger.seed, trial.number)).random()}
            _require(trial.config == drawn, NOTHING_LOST, f"trial {trial.id} has another configuration")
        if (every := user.function.saves_every) and ledger.retention.num_to_keep_in_all is None:
            latest = trial.restore_point
            is_saved = (latest.iteration if latest else 0) == len(trial.history) // every * every
            _require(is_saved, NOTHING_LOST, f"trial {trial.id} lacks its last checkpoint")
    _require(max(len(trial.history) for trial in trials) == steps, NOTHING_LOST, "no trial ran to the end")
    kept = {f"{folder_of(user.run, t.number)}/{name}" for t in trials for name in t.checkpoints.kept}
    limit = ledger.retention.num_to_keep_in_all or 2 * len(trials)
    _require(len(kept) <= limit, ALL_ENDS, f"{sorted(kept)} are kept")
    return kept


def _check_training(user, records):
    ledger, steps = ElasticLedger(user.run, user.settings), user.function.steps
    for record in records:
        ledger.apply(RECORDS.decode(record))
    _require(ledger.outcome == "finished", ALL_ENDS, f"the training run ended as {ledger.outcome}")
    _check_history(ledger.history)
    is_whole = len(ledger.history) == ledger.checkpoints.latest.iteration == steps
    _require(is_whole, NOTHING_LOST, "the training run lacks its last result or checkpoint")
    return {f"{folder_of(user.run, kept.lender)}/{name}" for name, kept in ledger.checkpoints.kept.items()}
