"""A sweep's parameter importances for its page.

Optuna takes seconds for a large sweep and holds the GIL meanwhile, so it runs in a child process.
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from typing import Any, NamedTuple

from actorrt.catalog.reader import RunReader, read_run
from actorrt.dashboard.run_page import sweep_of
from actorrt.errors import ActorrtError
from actorrt.node.env import interpreter
from actorrt.runs.formatting.plain_json import to_json
from actorrt.storage.metrics import Mode
from actorrt.tune.results import Results
from actorrt.tune.trial_state import TrialStatus

_TRIALS_MIN = 5  # With fewer, the shares are noise.
_ANSWERS_KEPT = 64
_REST_FACTOR = 20  # While a sweep runs, the pause after a child is this many times its CPU time.


class _Question(NamedTuple):
    epoch: str  # Of the run's reader.
    metric: str
    mode: Mode | None


class _Child:
    def __init__(self, run: str, question: _Question) -> None:
        self.question = question
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            [*interpreter.command(sys.executable, __name__), json.dumps([run, *question[1:]])],
            stdin=subprocess.DEVNULL,
            stdout=self._output,
            stderr=subprocess.DEVNULL,
        )

    def result(self) -> tuple[dict[str, Any], float]:
        """Its answer and its CPU time, once it has ended."""
        with self._output as output:
            if status := self.process.wait():
                return {"problem": f"Optuna ended with status {status}. Try results.importances()."}, 0.0
            output.seek(0)
            answer, cpu_s = json.load(output)
            return answer, cpu_s


class Importances:
    """Answers at once with what it has, and runs one child at a time. It is for one thread."""

    def __init__(self) -> None:
        self._answers: dict[_Question, tuple[dict[str, Any], float]] = {}  # And when each may be renewed.
        self._child: _Child | None = None
        self._finished_count = 0  # When the child began.

    def ask(self, reader: RunReader, metric: str, mode: Mode | None) -> dict[str, Any]:
        """`pending` says that a later call will have a newer answer."""
        self._collect()
        finished_count = _finished_count(reader)
        if problem := _obstacle(reader):
            return {"problem": problem, "trials": finished_count, "pending": False}
        question = _Question(reader.epoch, metric, mode)
        answer, renew_at_s = self._answers.get(question, ({}, 0.0))
        is_outdated = answer.get("trials", -1) < finished_count
        is_due = time.monotonic() >= renew_at_s or not reader.summary.is_live
        if is_outdated and is_due and self._child is None:
            self._child, self._finished_count = _Child(reader.run, question), finished_count
        return {**answer, "pending": is_outdated}

    def close(self) -> None:
        if child := self._child:
            child.process.kill()
            child.result()

    def _collect(self) -> None:
        if (child := self._child) is None or child.process.poll() is None:
            return
        self._child = None
        answer, cpu_s = child.result()
        renew_at_s = time.monotonic() + cpu_s * _REST_FACTOR
        self._answers[child.question] = {"trials": self._finished_count, **answer}, renew_at_s
        if len(self._answers) > _ANSWERS_KEPT:
            del self._answers[next(iter(self._answers))]


def compute(reader: RunReader, metric: str, mode: Mode | None) -> dict[str, Any]:
    """The `shares` that `results.importances()` gives, or the `problem` that prevents them."""
    answer = {"trials": _finished_count(reader)}
    if problem := _obstacle(reader):
        return {**answer, "problem": problem}
    try:
        shares = Results(sweep_of(reader).ledger).importances(metric, mode=mode)
    except (ActorrtError, ValueError) as error:
        return {**answer, "problem": str(error)}
    return {**answer, "shares": list(shares.items())}


def _finished_count(reader: RunReader) -> int:
    return len(sweep_of(reader).ledger.by_status[TrialStatus.TERMINATED])


def _obstacle(reader: RunReader) -> str | None:
    if sweep_of(reader).ledger.exploits:
        return "Population-based training changes a trial's parameters as it runs, so they have no share."
    if importlib.util.find_spec("optuna") is None:
        return "Importances need Optuna where the dashboard runs: pip install optuna."
    if _finished_count(reader) < _TRIALS_MIN:
        return f"Importances need {_TRIALS_MIN} finished trials."
    return None


def main() -> None:
    run, metric, mode = json.loads(sys.argv[-1])
    print(to_json([compute(read_run(run), metric, mode), time.process_time()]))
