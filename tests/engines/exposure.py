"""What other users of a machine or of a scheduler could read."""

import contextlib

import psutil

from tests.engines.slurm_cluster import jobs, slurm
from tests.support import descendants

KEY = "sk-not-for-others"


def command_lines():
    """Of every process that the test has started, directly or through a server."""
    lines = []
    for pid in descendants():
        with contextlib.suppress(psutil.NoSuchProcess):
            lines.append(" ".join(psutil.Process(pid).cmdline()))
    return "\n".join(lines)


def daemons_with(name, value):
    """How many daemons have that variable."""
    return sum(psutil.Process(pid).environ().get(name) == value for pid in descendants(name="actorrt-node"))


def seen_in_slurm():
    """With the batch scripts, which Slurm's operators can read."""
    scripts = [slurm("scontrol", "write", "batch_script", job, "-") for job in jobs()]
    return "\n".join(
        [*scripts, slurm("scontrol", "--details", "show", "job"), slurm("scontrol", "show", "step")]
    )
