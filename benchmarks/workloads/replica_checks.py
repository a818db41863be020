"""Reads the notes of replica groups, and checks them."""

import itertools
from typing import Any

from benchmarks.systems.base import GROUPS
from benchmarks.usercode.notes import Notes
from benchmarks.workloads.checks import require, require_equal, require_fresh_processes

Note = dict[str, Any]


def final_weights(notes: Notes, steps: int) -> str:
    """The digest of the weights that both groups have after that many steps."""
    ended = notes.read("ended")
    require_equal("each group's steps", [note["step"] for note in ended], [steps] * GROUPS)
    require_fresh_processes([note["pid"] for note in ended])
    require(len({note["weights"] for note in ended}) == 1, "the groups ended with different weights")
    return ended[0]["weights"]


def committed_steps(notes: Notes) -> list[Note]:
    """The last note of each step, since a survivor may redo a step that only the dead group had committed."""
    steps = {note["step"]: note for note in notes.read("steps")}
    require(steps.keys() == set(range(len(steps))), "steps were skipped")
    return [steps[number] for number in range(len(steps))]


def longest_pause_s(steps: list[Note], kill: Note, joined: Note) -> float:
    """The longest time between two of the survivor's steps, from the kill until the replacement is in."""
    times = [note["at"] for note in steps if note["group"] != kill["group"]]
    return max(
        end - start for start, end in itertools.pairwise(times) if end > kill["at"] and start < joined["at"]
    )
