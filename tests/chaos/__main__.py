"""`make chaos`: real sweeps, training and tasks on six hosts, under a seeded schedule of faults."""

import asyncio
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import click
import psutil

from tests.chaos import leftovers, witness
from tests.chaos.cluster import Cluster
from tests.chaos.experiment import Experiment
from tests.chaos.processes import census
from tests.network.disks import small_disk
from tests.network.hosts import bridged


def enter_namespaces():
    """Start again where a kill, a mount or a firewall rule can reach only what this program starts."""
    as_root = ["--map-root-user"] * (os.getuid() != 0)
    unshare = ["unshare", *as_root, "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
    reaping_shell = ["sh", "-c", '"$@"; exit $?', "sh"]
    os.execvp("unshare", [*unshare, *reaping_shell, *sys.orig_argv, "--inside"])


@click.command()
@click.option("--faults", type=click.IntRange(0), default=500, show_default=True)
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--hang", default=90.0, show_default=True, help="Seconds without progress that are a failure.")
@click.option("--inside", is_flag=True, hidden=True)
def main(faults, seed, hang, inside):
    if not inside:
        enter_namespaces()
    if psutil.pids() != [1, os.getpid()] or [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise click.UsageError(
            "This kills processes, so it runs only in namespaces of its own. Omit --inside."
        )
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    for name in [name for name in os.environ if name.startswith("ACTORRT_")] + ["PYTHONDONTWRITEBYTECODE"]:
        os.environ.pop(name, None)
    (temporary := folder / "tmp").mkdir()
    os.environ.update(ACTORRT_HOME=str(folder / "home1"), TMPDIR=str(temporary))
    os.environ[witness.VARIABLE] = str(folder / "witness.jsonl")
    with bridged(), small_disk(Path("/dev/shm"), "16m") as shared, small_disk(folder / "disk", "48m") as disk:
        cluster = Cluster(folder, disk)
        experiment = Experiment(cluster, hang)
        experiment.say(f"Seed {seed}. Logs and the list of faults are in {folder}.")
        asyncio.run(experiment.run(faults, seed))
        shutil.copytree(disk, folder / "failed", dirs_exist_ok=True)
        cluster.stop()
        experiment.violate(leftovers.after_stop(census(), shared, temporary))
    print(experiment.summary())
    if experiment.violations:
        sys.exit(f"Failed with {len(experiment.violations)} violations. See {folder}.")
    experiment.say("Passed.")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
