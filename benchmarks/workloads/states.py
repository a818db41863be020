"""What a checkpoint in memory costs: the report of a large state, and its load after a kill."""

import os
import signal
import statistics
import tempfile
import time

import torch

import actorrt
from actorrt import train
from benchmarks.usercode.notes import Notes
from benchmarks.workloads.checks import require, require_equal

_TENSORS = 100
_PAGE_VALUES = 1024
_COLD_REPORTS = 2  # Each fills one of the rank's two buffers for the first time.
_STEP_PAUSE_S = 0.2


async def report_and_load_ms(system: object, size_mb: int, reports: int, kills: int) -> dict[str, float]:
    notes = Notes(tempfile.mkdtemp())
    config = {"notes": notes.folder, "size_mb": size_mb, "reports": reports, "kills": kills}
    result = await train.run(
        _fit,
        config,
        num_workers=1,
        max_failures=kills,
        checkpoints=actorrt.CheckpointConfig(1),
        progress=False,
    )

    last = _COLD_REPORTS + reports + kills
    require_equal("steps", [row["step"] for row in result.history], list(range(1, last + 1)))
    require(_is_at(result.checkpoint.load(), last), "the stored state differs")
    held_s = [note["seconds"] for note in notes.read("held")][_COLD_REPORTS : _COLD_REPORTS + reports]
    loaded_s = [note["seconds"] for note in notes.read("loaded")]
    return {"report": 1000 * statistics.median(held_s), "load": 1000 * statistics.median(loaded_s)}


def _fit(config: dict) -> None:
    notes, generation, first = Notes(config["notes"]), actorrt.context().generation, 0
    if saved := actorrt.get_checkpoint():
        first, started_at = saved.metrics["step"], time.perf_counter()
        is_whole = _is_at(state := saved.load(), first)  # Timed too, or a mere mapping would cost nothing.
        notes.add("loaded", seconds=time.perf_counter() - started_at)
        require(is_whole, "the loaded state differs")
    values = config["size_mb"] * 1_000_000 // 4 // _TENSORS
    state = {f"layer{number}": torch.empty(values) for number in range(_TENSORS)}
    for step in range(first + 1, _COLD_REPORTS + config["reports"] + generation + 1):
        for tensor in state.values():
            tensor.fill_(step)
        time.sleep(_STEP_PAUSE_S)
        started_at = time.perf_counter()
        actorrt.report({}, step=step, state=state)
        notes.add("held", seconds=time.perf_counter() - started_at)
    if generation < config["kills"]:
        os.kill(os.getpid(), signal.SIGKILL)


def _is_at(state: dict[str, torch.Tensor], step: int) -> bool:
    """Reads a value from every page."""
    return len(state) == _TENSORS and all((it[::_PAGE_VALUES] == step).all() for it in state.values())
