"""Whether a sweep slows down or swells as its history grows, and how long it then takes to open and draw."""

import os
import time
from pathlib import Path

from actorrt import tune
from benchmarks.systems.base import SweepSystem
from benchmarks.workloads.checks import require, require_equal
from benchmarks.workloads.dashboard import first_drawing_s

_CONTROLLER_PROCESS = "SweepController"
_SPACE = {
    "x": tune.uniform(0, 1),
    "lr": tune.loguniform(1e-5, 1),
    "width": tune.choice([16, 64, 256]),
    "activation": tune.choice(["relu", "tanh"]),
}


def _trial(config: dict[str, float]) -> dict[str, float]:
    return {"score": config["x"], "at": time.monotonic()}


class _ControllerMemory:
    """The kernel keeps the peak, so it is read only now and then, and as the last trials end."""

    def __init__(self, trials: int) -> None:
        self.peak_mb = 0.0
        self._left = trials

    def on_trial_end(self, trial: tune.Trial) -> None:
        self._left -= 1
        if self._left % 1000 and self._left > 2:
            return
        for pid in filter(str.isdigit, os.listdir("/proc")):
            try:
                status = dict(
                    line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
                )
            except (FileNotFoundError, ProcessLookupError):
                continue  # It has ended since the listing.
            if status["Name"].strip() == _CONTROLLER_PROCESS and "VmHWM" in status:
                self.peak_mb = max(self.peak_mb, int(status["VmHWM"].split()[0]) * 1024 / 1e6)


async def measure(system: SweepSystem, trials: int, window: int) -> dict[str, float]:
    memory = _ControllerMemory(trials)
    results = await tune.run(
        _trial,
        _SPACE,
        num_samples=trials,
        metric="score",
        mode="max",
        callbacks=[memory],
        progress=False,
    )
    started_at = time.perf_counter()
    opened = tune.load(results.path)
    best = opened.best
    open_s = time.perf_counter() - started_at

    require_equal("trials", len(opened), trials)
    require_equal("errors", opened.errors, [])
    require_equal("scores", [t.last_result["score"] for t in opened], [t.config["x"] for t in results])
    require_equal("the best score", best.config["x"], max(trial.config["x"] for trial in results))
    require(memory.peak_mb > 0, "the controller's process was not found")
    # From the trials' own clocks, so that the sweep's start-up does not flatter the comparison.
    times = sorted(trial.last_result["at"] for trial in opened)
    growth = (times[-1] - times[-window]) / (times[window - 1] - times[0])
    page_s = await first_drawing_s(Path(results.path).name, best.id)
    return {"growth": growth, "controller_mb": memory.peak_mb, "open_s": open_s, "page_s": page_s}
