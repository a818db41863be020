"""The user's program. It runs one side's lanes, and resumes a run by name where actorrt says to."""

import asyncio
import contextlib
import itertools
import re
import sys
import traceback
from pathlib import Path

import psutil

import actorrt
from actorrt.node import stack_dumps
from actorrt.tasks.core import IDLE_S_MAX
from tests.chaos import leftovers, task_rounds, values, workloads
from tests.chaos.trainables import digest
from tests.chaos.witness import Witness, note
from tests.support import until

# Any other error is a violation.
REASONS_TO_RESUME = {
    "full disk": "No space left on device",
    "held by a controller that was cut off": "is still running",
    "data lost with its node": "The shared value .* (is gone|cannot be copied)",
    "given up for dead": "given this process up for dead",
}


async def see_through(run, storage):
    while True:
        try:
            return await workloads.start(run, storage)
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
            reason = next((name for name, sign in REASONS_TO_RESUME.items() if re.search(sign, text)), None)
            note("resumed", run, reason=reason, error=text if reason else traceback.format_exc())
            if re.search(REASONS_TO_RESUME["given up for dead"], text):
                raise
        await asyncio.sleep(1)


async def play_tasks(run):
    outcomes = await task_rounds.play(run)
    if re.search(REASONS_TO_RESUME["given up for dead"], str(outcomes)):
        note("resumed", run, reason="given up for dead", error="")
        raise SystemExit(1)
    return outcomes


async def work(lane, storage, last_call):
    (witness := Witness()).read()
    opened, finished = ({event["run"] for event in witness.of(kind)} for kind in ("opened", "finished"))
    for number in itertools.count():
        run = f"{lane}-{number}"
        while number and not witness.of("faults begin"):  # Only the first run of a lane is spared.
            await asyncio.sleep(0.1)
            witness.read()
        if run not in opened and last_call.exists():
            return
        if run not in finished:
            note("opened", run)
            if lane == task_rounds.LANE:
                note("finished", run, outcomes=await play_tasks(run))
            else:
                note("finished", run, returned=digest(workloads.histories(await see_through(run, storage))))


async def main(side, storage, last_call):
    async with actorrt.init():
        usual = leftovers.holdings(psutil.Process())
        async with asyncio.TaskGroup() as lanes:
            for lane in workloads.SIDES[side]:
                lanes.create_task(work(lane, storage, Path(last_call)))
            if side == "sweeps":
                lanes.create_task(values.pass_references(Path(last_call)))
        with contextlib.suppress(AssertionError):
            await until(lambda: not leftovers.in_caller(usual), timeout=IDLE_S_MAX + 10)
        note("left", "", side=side, held=leftovers.in_caller(usual))


if __name__ == "__main__":
    stack_dumps.install_handler()
    asyncio.run(main(*sys.argv[1:]))
