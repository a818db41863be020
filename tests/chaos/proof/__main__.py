"""`make proof`: a GPT trains on three hosts under seeded kills, and must end as it does alone."""

import asyncio
import json
import re
import shutil
import sys
import time
from pathlib import Path

import click

from tests.chaos import hangs, leftovers, sandbox
from tests.chaos.cluster import ADDRESS, TRAINING, Cluster
from tests.chaos.experiment import Hang, has_our_traceback
from tests.chaos.processes import census
from tests.chaos.proof.saboteur import KILLS, VICTIMS, Saboteur
from tests.chaos.witness import Witness
from tests.network.disks import small_disk
from tests.network.hosts import bridged

# Three groups of two ranks. One spans two hosts, and with a host gone their sizes change.
OFFERS = [(*TRAINING, f'{{"seat": {seats}}}') for seats in (3, 2, 1)]
_LAST_STEPS = 10


async def follow(witness, hang_s):
    began_s = moved_s = time.monotonic()
    step = faults = 0
    while time.monotonic() - moved_s < hang_s:
        for event in witness.read():
            if event["kind"] == "committed":
                step, moved_s = event["step"], time.monotonic()
            elif event["kind"] == "fault":
                faults += 1
                fault = f"{faults}. {event['victim']}, in {event['phase']}, after step {step}"
                print(f"[{time.monotonic() - began_s:4.0f} s] {fault}", flush=True)
        await asyncio.sleep(0.02)
    raise Hang(f"No step was committed for {hang_s:g} s.\n{await hangs.describe_cluster(ADDRESS)}")


async def strike_and_stop(cluster, witness, *faults):
    saboteur = Saboteur(cluster, witness)
    await saboteur.strike(*faults)
    [commit, *_] = await saboteur.recovery(groups=3)
    (draft := cluster.folder / ".last-step").write_text(str(commit["step"] + _LAST_STEPS))
    draft.rename(cluster.folder / "last-step")


async def train_under_faults(cluster, witness, hang_s, faults, settings):
    await cluster.start()
    async with asyncio.TaskGroup() as tasks:
        work = cluster.keep_nodes(), follow(witness, hang_s), strike_and_stop(cluster, witness, *faults)
        helpers = list(map(tasks.create_task, work))
        status = await cluster.call(
            "training", "tests.chaos.proof.caller", cluster.folder, json.dumps(settings)
        )
        for helper in helpers:
            helper.cancel()
    witness.read()
    if status:
        raise SystemExit(f"The run failed. See {cluster.folder / 'training.log'}.")


@click.command()
@click.option("--faults", type=click.IntRange(0), default=50, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--victim", "victims", type=click.Choice(VICTIMS), multiple=True, default=KILLS)
@click.option("--progress-timeout", type=float, help="For train.run.")
@click.option("--fsdp", is_flag=True, help="Have each group shard the model over two ranks.")
@click.option("--plant", is_flag=True, help="Share the parts out wrongly, which must fail.")
@click.option("--hang", default=90.0, show_default=True, help="Seconds without progress that are a failure.")
@click.option("--inside", is_flag=True, hidden=True)
def main(faults, seed, victims, hang, inside, **settings):
    folder, witness = sandbox.enter(inside), Witness()
    print(f"Seed {seed}. Logs and the list of faults are in {folder}.", flush=True)
    with bridged(), small_disk(Path("/dev/shm"), "16m") as shared:
        cluster = Cluster(folder, folder, OFFERS)
        asyncio.run(train_under_faults(cluster, witness, hang, (faults, seed, victims), settings))
        cluster.stop()
        violations = list(leftovers.after_stop(census(), shared, folder / "tmp"))
    from tests.chaos.proof.checks import Outcome  # It imports torch.

    outcome = Outcome(folder, witness)
    violations += outcome.violations()
    violations += [f"{log} has a traceback" for log in cluster.logs() if has_our_traceback(log)]
    violations += re.findall(".*Exception (?:ignored )?in thread.*", (folder / "training.log").read_text())
    print(*(f"VIOLATION: {text}" for text in violations), outcome.summary(), sep="\n")
    if violations:
        sys.exit(f"Failed with {len(violations)} violations. See {folder}.")
    print("Passed.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
