"""A lane of tasks. Each of its runs is a *round*: quick, slow, dependent and nested ones, all at once."""

import asyncio
import time
import uuid
from collections import Counter

import actorrt
from tests.chaos.trainables import TABLE, digest
from tests.chaos.witness import note

LANE = "tasks"
QUICK, SLOW, CHAIN, PARENTS, CHILDREN = 60, 4, 4, 2, 2
FIRST_RUN = f"{LANE}-0"  # No fault hits it.


def step(run, name, value, delay_s=0, table=TABLE):
    note("task began", run, name=name)
    assert table == TABLE
    time.sleep(delay_s)
    return digest(value)


def parent(run, name, value, delay_s):
    note("task began", run, name=name)
    own = f"{name}-{uuid.uuid4().hex}"  # A parent that is run again has new children.
    submit = _submitter(name.partition(" ")[0])
    children = [submit(step, run, f"{own}-{n}", (value, n), delay_s) for n in range(CHILDREN)]
    return digest(actorrt.block(children))


def _submitter(policy):
    retries = {"once": 0, "retried": -1}[policy]
    return actorrt.options(label_selector={"side": "sweeps"}, max_retries=retries).submit


def _submit_all(run, policy, delay_s):
    """Yields the name, the call and the right answer of each task."""
    submit, prefix = _submitter(policy), f"{policy} {uuid.uuid4().hex}"  # A new caller begins the round anew.
    for n in range(QUICK):
        yield (name := f"{prefix} quick {n}"), submit(step, run, name, n), digest(n)
    for n in range(SLOW):
        yield (name := f"{prefix} slow {n}"), submit(step, run, name, n, delay_s, TABLE), digest(n)
    call = answer = run
    for n in range(CHAIN):
        name = f"{prefix} link {n}"
        yield name, (call := submit(step, run, name, call, delay_s)), (answer := digest(answer))
    for n in range(PARENTS):
        answer = digest([digest((n, child)) for child in range(CHILDREN)])
        yield (name := f"{prefix} parent {n}"), submit(parent, run, name, n, delay_s), answer


async def play(run, delay_s=0.5):
    """Returns what the caller saw of each task."""
    tasks = [task for policy in ("once", "retried") for task in _submit_all(run, policy, delay_s)]
    outcomes = await asyncio.gather(*(call for _, call, _ in tasks), return_exceptions=True)
    return [
        {"name": name, "answer": answer}
        | ({"error": f"{type(it).__name__}: {it}"} if isinstance(it, BaseException) else {"value": it})
        for (name, _, answer), it in zip(tasks, outcomes, strict=True)
    ]


def count_starts(run, events):
    return Counter(it["name"] for it in events if it["kind"] == "task began" and it["run"] == run)


def violations(run, outcomes, starts):
    for name, count in starts.items():
        if count > 1 and (name.startswith("once") or run == FIRST_RUN):
            yield f"{run}: the task {name} ran {count} times"
    for outcome in outcomes:
        what = f"{run}: the task {outcome['name']}"
        if "error" in outcome:
            may_fail = outcome["name"].startswith("once") and run != FIRST_RUN
            if not (may_fail and outcome["error"].startswith("ActorDied")):
                yield f"{what} failed with {outcome['error']}"
        elif outcome["value"] != outcome["answer"]:
            yield f"{what} gave {outcome['value']}, and not {outcome['answer']}"
        elif not starts[outcome["name"]]:
            yield f"{what} gave an answer, but never ran"


def tally(outcomes, starts):
    return Counter(
        {
            "submitted": len(outcomes),
            "failed without retries": sum("error" in it for it in outcomes),
            "run again": sum(count > 1 for count in starts.values()),
        }
    )
