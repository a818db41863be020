"""How many workers an agent starts, and which GPUs each of them sees."""

import glob
import os
import subprocess
import sys

from actorrt.launch.errors import LaunchError
from actorrt.resources.gpus import MASK, is_mig_slice
from actorrt.resources.offer import Offer

# What torchrun asks. It runs in a process of its own, as it may start the device's runtime.
_COUNT_PROGRAM = """
import importlib.util, os, sys
count = 0
if importlib.util.find_spec("torch"):
    import torch
    kind = getattr(torch, "accelerator", torch.cuda) if sys.argv[1] == "auto" else torch.cuda
    count = kind.device_count() if kind.is_available() else 0
print("", count, flush=True)
os._exit(0)  # Or a library could print after the count.
"""
_ACCELERATOR_FILES = ("/dev/dri/renderD*", "/dev/accel/*", "/dev/davinci*")  # Intel's, Gaudi and Ascend.


def worker_count(text: str, offer: Offer) -> int:
    """The number that `--nproc-per-node` stands for."""
    if text.strip().isdecimal() and int(text):
        return int(text)
    if text not in ("cpu", "gpu", "auto"):
        raise LaunchError(f"--nproc-per-node must be a number from 1, cpu, gpu or auto, not {text!r}.")
    gpus = 0 if text == "cpu" else len(offer["devices"].get("GPU", ())) or _count_unmanaged(text, offer)
    if text == "gpu" and not gpus:
        raise LaunchError(
            f"--nproc-per-node gpu found no GPU ({offer['sources'].get('GPU', 'none is visible')})."
        )
    return gpus or len(os.sched_getaffinity(0))


def _count_unmanaged(text: str, offer: Offer) -> int:
    """Ask torch for other devices. Its import takes seconds, so only if the host shows signs of some."""
    if not (offer["has_unmanaged_gpus"] or any(map(glob.glob, _ACCELERATOR_FILES))):
        return 0
    asked = subprocess.run(
        [sys.executable, "-P", "-c", _COUNT_PROGRAM, text],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
    )
    if asked.returncode:
        cause = asked.stderr.strip().rpartition("\n")[2] or f"exit code {asked.returncode}"
        raise LaunchError(f"torch could not count the devices ({cause}). Give --nproc-per-node a number.")
    return int(asked.stdout.split()[-1])


def rank_variables(count: int, offer: Offer, *, is_virtual: bool) -> list[dict[str, str]]:
    """Each local rank's own variables."""
    gpus, mask = offer["devices"].get("GPU", []), os.environ.get(MASK)
    # CUDA gives a process only one MIG slice, so ranks that saw them all would share the first.
    if not (count <= len(gpus) and any(map(is_mig_slice, gpus[:count]))):
        if not is_virtual:
            return [{} for _ in range(count)]
        gpus = [str(n) for n in range(count)] if mask is None else [gpu.strip() for gpu in mask.split(",")]
    if len(gpus) < count:
        raise LaunchError(f"--virtual-local-rank needs {count} GPUs, but {MASK} is {mask!r}.")
    return [{"LOCAL_RANK": "0", MASK: gpu} for gpu in gpus[:count]]
