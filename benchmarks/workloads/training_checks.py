"""Reads the notes of a training run's ranks, and checks them."""

from benchmarks.harness.contract import CORES
from benchmarks.usercode.notes import Notes
from benchmarks.workloads.checks import require, require_equal, require_fresh_processes


def first_collectives_at(notes: Notes, kills: int) -> list[float]:
    """When each generation's first collective had ended on all its ranks."""
    met = notes.read("met")
    require_equal("kills", len(notes.read("kills")), kills)
    generations = range(kills + 1)
    require_equal("generations", [note["generation"] for note in met], sorted([*generations] * CORES))
    require_equal("sums over the ranks", {note["total"] for note in met}, {sum(range(CORES + 1))})
    require_fresh_processes([note["pid"] for note in met])
    return [max(note["at"] for note in met if note["generation"] == number) for number in generations]


def mean_hold_up_ms(notes: Notes, reports: int) -> float:
    """The mean, because a system may make one report in many pay for the rest. The slower rank counts."""
    first_collectives_at(notes, kills=0)
    held = [note["seconds"] for note in notes.read("held")]
    require_equal("reports timed by each rank", [len(seconds) for seconds in held], [reports] * CORES)
    return max(map(sum, held)) / reports * 1000


def useful_losses(notes: Notes, steps: int) -> list[float]:
    """The loss of each step that the final checkpoint holds. A step that was redone counts once."""
    done = notes.read("steps")
    losses = {note["step"]: note["loss"] for note in done}
    require(all(note["loss"] == losses[note["step"]] for note in done), "a redone step gave another loss")
    require(losses.keys() >= set(range(steps)), "steps were skipped")
    return [losses[step] for step in range(steps)]
