"""Hyper-parameter sweeps."""

from actorrt.tune.domains import (
    choice,
    grid_search,
    lograndint,
    loguniform,
    normal,
    randint,
    sample_from,
    uniform,
)
from actorrt.tune.errors import TuneError
from actorrt.tune.results import Results, load
from actorrt.tune.runner import run
from actorrt.tune.schedulers import ASHA, Decision, FIFOScheduler
from actorrt.tune.search import BasicVariantGenerator
from actorrt.tune.trial import Trial, TrialStatus

__all__ = [
    "ASHA",
    "BasicVariantGenerator",
    "Decision",
    "FIFOScheduler",
    "Results",
    "Trial",
    "TrialStatus",
    "TuneError",
    "choice",
    "grid_search",
    "load",
    "lograndint",
    "loguniform",
    "normal",
    "randint",
    "run",
    "sample_from",
    "uniform",
]
