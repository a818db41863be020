"""Prints the time from a SIGKILL of a rank to the next finished step, for each way to launch it."""

import os
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

from _common import DEVICE, NODE, ON_GPU, expect
from support import wait_until

import actorrt
from actorrt import train
from actorrt._util import linux

KILLS = 3
FLAGS = ["--standalone", "--local-addr=127.0.0.1", f"--max-restarts={KILLS}"]
STEPS = Path(__file__).with_name("_steps.py")
COMMANDS = {
    "train.run": [__file__, "train"],
    "actorrt launch": ["-m", "actorrt", "launch", *FLAGS, STEPS],
    "torchrun": ["-m", "torch.distributed.run", *FLAGS, STEPS],
}


async def run_as_function():
    import _steps

    async with actorrt.init(**NODE):
        await train.run(_steps.train, num_workers=1, num_gpus=1, max_failures=KILLS, progress=False)


def next_rank(folder, launcher, seen):
    def find():
        assert launcher.poll() is None, f"The launcher ended with {launcher.returncode}."
        return {int(path.name.removeprefix("stepped-")) for path in folder.glob("stepped-*")} - seen

    [pid] = wait_until(find, timeout=60)
    seen.add(pid)
    return pid


def measure(name, arguments):
    (folder := Path(name.replace(" ", "-"))).mkdir()
    seen, times_s, own_pid = set(), [], os.getpid()
    with (
        open(folder / "log", "w") as log,
        subprocess.Popen(
            [sys.executable, *arguments],
            cwd=folder,
            stdout=log,
            stderr=log,
            preexec_fn=lambda: linux.signal_on_parent_death(signal.SIGTERM, own_pid),
        ) as launcher,
    ):
        try:
            pid = next_rank(folder, launcher, seen)
            for _ in range(KILLS):
                start_s = time.monotonic()
                os.kill(pid, signal.SIGKILL)
                pid = next_rank(folder, launcher, seen)
                times_s.append(time.monotonic() - start_s)
            (folder / "stop").touch()
            expect(launcher.wait(30), 0)
        except BaseException:
            print((folder / "log").read_text())
            launcher.kill()
            raise
    each = ", ".join(f"{time_s:.2f}" for time_s in times_s)
    print(f"  {name:15} {statistics.median(times_s):5.2f} s  (median of {each})")


if sys.argv[1:] == ["train"]:
    actorrt.block(run_as_function())
else:
    print(f"From a kill to the next step on {DEVICE}, one rank under {'NCCL' if ON_GPU else 'gloo'}:")
    for name, arguments in COMMANDS.items():
        measure(name, arguments)
