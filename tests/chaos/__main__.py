"""`make chaos`: real sweeps, training and tasks on six hosts, under a seeded schedule of faults."""

import asyncio
import shutil
import sys
from pathlib import Path

import click

from tests.chaos import leftovers, sandbox
from tests.chaos.cluster import Cluster
from tests.chaos.experiment import Experiment
from tests.chaos.processes import census
from tests.network.disks import small_disk
from tests.network.hosts import bridged


@click.command()
@click.option("--faults", type=click.IntRange(0), default=500, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--hang", default=90.0, show_default=True, help="Seconds without progress that are a failure.")
@click.option("--inside", is_flag=True, hidden=True)
def main(faults, seed, hang, inside):
    folder = sandbox.enter(inside)
    with bridged(), small_disk(Path("/dev/shm"), "16m") as shared, small_disk(folder / "disk", "48m") as disk:
        cluster = Cluster(folder, disk)
        experiment = Experiment(cluster, hang)
        experiment.say(f"Seed {seed}. Logs and the list of faults are in {folder}.")
        asyncio.run(experiment.run(faults, seed))
        shutil.copytree(disk, folder / "failed", dirs_exist_ok=True)
        cluster.stop()
        experiment.violate(leftovers.after_stop(census(), shared, folder / "tmp"))
    print(experiment.summary())
    if experiment.violations:
        sys.exit(f"Failed with {len(experiment.violations)} violations. See {folder}.")
    experiment.say("Passed.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
