"""What a finished run has to look like on the disk, whatever happened on the way."""

from collections import Counter
from random import Random

from actorrt.elastic.ledger import ElasticLedger
from actorrt.jobs.specs import RetryPolicy
from actorrt.runs.records import RECORDS
from actorrt.tune.ledger import SweepLedger
from actorrt.tune.search.searchers import trial_seed
from actorrt.wire.codec import encode
from tests.simulation.invariants import (
    AGENTS,
    ALL_ENDS,
    BUDGET,
    FENCED,
    NOTHING_LOST,
    TRUE_END,
    WHOLE,
    Violation,
    folder_of,
)
from tests.simulation.launches import LaunchUser
from tests.simulation.users import JobUser, SweepUser

_NO_ROOM = ", but "  # As in "It needs two bundles, but the cluster has one."
_REASONS_TO_FAIL = (_NO_ROOM, "That was failure", "is down to")


def check_runs(world, user):
    for run in user.runs if isinstance(user, JobUser) else [user.run]:
        records, followed = world.witness.records(run), user.followed.get(run, [])
        _require(followed == records[: len(followed)], NOTHING_LOST, "its caller saw other records")
        for call_id, of_call in _calls(records):
            _check_ends(user, world.witness.requests, call_id, of_call)
            if isinstance(user, JobUser):
                _check_job(user, of_call)
            elif isinstance(user, LaunchUser):
                _check_launch(user, of_call)
    if not isinstance(user, JobUser):
        _check_results(world, user, records)


def _check_results(world, user, records):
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


def _calls(records):
    """The id of each call, and the records that it has added."""
    starts = [index for index, record in enumerate(records) if record[0] == "Opened"]
    for start, stop in zip(starts, [*starts[1:], None], strict=False):
        yield records[start][1], records[start:stop]


def _check_ends(user, requests, call_id, records):
    end, cancelled = None, set()
    for record in records:
        match record:
            case ["RunEnded", state, reason, *_]:
                # Ranks that were told to stop may finish all the same.
                may_end = end is None or (end[1] in ("cancelled", "interrupted") and state == "finished")
                _require(may_end, TRUE_END, f"{record} follows {end}")
                is_deserted = isinstance(user, LaunchUser) and state == "interrupted"
                is_explained = (call_id, state, None) in requests or state == "finished" or is_deserted
                is_explained |= state == "failed" and any(words in reason for words in _REASONS_TO_FAIL)
                _require(is_explained, TRUE_END, f"nothing explains {record}")
                end = record
            case ["GroupStarted" | "TrialQueued", key, *_]:
                _require(end is None, TRUE_END, f"{record} follows {end}")
                _require(key not in cancelled, TRUE_END, f"{record} is of a cancelled trial")
            case ["TrialCancelled", key]:
                _require((call_id, "cancelled", key) in requests, TRUE_END, f"nothing explains {record}")
                cancelled.add(key)


def _check_launch(user, records):
    plan, failures, is_spent, order = user.plan, 0, False, []
    for record in records:
        match record:
            case ["GroupStarted", _, _, node_ids, *_]:
                _require(not is_spent, BUDGET, f"{record} follows failure {failures}")
                earlier, order = order, list(dict.fromkeys(node_ids))
                whole = [node_id for node_id in order for _ in range(user.worker_counts[node_id])]
                _require(plan.least <= len(order) <= plan.most and node_ids == whole, AGENTS, record)
                is_kept = [it for it in order if it in earlier] == [it for it in earlier if it in order]
                _require(is_kept, AGENTS, f"{order} follows {earlier}")
            case ["AttemptsCarriedOver", _, _, carried]:
                failures = max(failures, carried)
            case ["GroupEnded", _, "failed", *_]:
                failures += 1
                is_spent = failures > plan.max_failures
            case ["RunEnded", "failed", reason, *_]:
                is_fixed = plan.least == plan.most and not plan.max_failures and "is down to" in reason
                _require(is_spent or is_fixed, BUDGET, f"{record} follows failure {failures}")


def _check_job(user, records):
    replicas, failures, is_spent = user.replicas, Counter(), False
    everyone, running, finished = set(range(len(replicas))), set(), set()
    must_stop, must_start = set(), set()
    for record in records:
        _require(not must_start or record[0] == "GroupStarted", WHOLE, f"{must_start} are left out")
        match record:
            case ["GroupStarted", group, *_]:
                _require(not is_spent, BUDGET, f"{record} follows {failures}")
                _require(group not in finished and not must_stop, WHOLE, f"{record} is out of turn")
                must_start = (must_start if running else everyone - finished) - {group}
                running.add(group)
            case ["GroupEnded", group, ending, *_]:
                replica = replicas[group]
                is_alone = replica.retry_policy is RetryPolicy.REPLICA
                running.remove(group)
                must_stop.discard(group)
                if ending == "failed":
                    failures[payer := group if is_alone else replica.role] += 1
                    is_spent |= failures[payer] > replica.max_retries >= 0
                if ending == "finished":
                    _require(not must_stop, WHOLE, f"{record} counts, though all are to start again")
                    finished.add(group)
                elif ending != "interrupted" and not is_alone:
                    must_stop, finished = set(running), set()
            case ["RunEnded", "finished", *_]:
                _require(finished == everyone, TRUE_END, f"only {finished} have finished")
            case ["RunEnded", "failed", reason, *_]:
                _require(is_spent or _NO_ROOM in reason, BUDGET, f"{record} follows {failures}")


def _check_history(history):
    steps = [(result["steps"], result["training_iteration"]) for result in history]
    _require(steps == [(n + 1, n + 1) for n in range(len(steps))], NOTHING_LOST, f"a history is {steps}")


def _check_sweep(user, records):
    ledger, ended, steps = SweepLedger(user.run, user.settings), set(), user.function.steps
    for record in records:
        match record:
            case ["TrialTerminated", number, _]:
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
        latest = ledger.checkpoints.latest
        _require(
            not latest or latest.iteration <= ledger.iteration, FENCED, f"{record} leaves {latest} ahead"
        )
    if isinstance(user, LaunchUser):
        for end in user.ends:
            _require(encode(end) in records, NOTHING_LOST, f"an agent was told of {end}")
    else:
        _require(ledger.outcome == "finished", ALL_ENDS, f"the training run ended as {ledger.outcome}")
    _check_history(ledger.history)
    is_whole = len(ledger.history) == ledger.checkpoints.latest.iteration == steps
    _require(is_whole, NOTHING_LOST, "the training run lacks its last result or checkpoint")
    return {f"{folder_of(user.run, kept.lender)}/{name}" for name, kept in ledger.checkpoints.kept.items()}
