"""Faults that a rank brings on itself at an exact step."""

import os
import signal
import time
from pathlib import Path

import actorrt


def strike(config, step):
    """`config["faults"]` maps a step to the signal that the last rank sends itself there, once."""
    context = actorrt.context()
    number = config.get("faults", {}).get(str(step))
    mark = Path(config.get("marks", ""), f"struck-{step}")
    if number and context.rank == context.world_size - 1 and not mark.exists():
        mark.write_text(repr(time.time()))
        os.kill(os.getpid(), signal.Signals[number])


def column(history, name):
    return [row.get(name) for row in history]


def restart_s(marks, step, row):
    """From the fault at `step` to the call of the function that reported `row`."""
    return row["called_at"] - float((marks / f"struck-{step}").read_text())
