"""Hyper-parameter sweeps."""

from actorrt.actors.client import early_start as _early_start

_early_start.consider()  # Before the imports below, which then run beside the template's.

from actorrt.tune.control.admission import FixedResourceManager, PlacementGroupResourceManager
from actorrt.tune.control.step_controller import TuneController
from actorrt.tune.errors import TuneError
from actorrt.tune.results import Results, load
from actorrt.tune.runner import run
from actorrt.tune.schedulers import (
    ASHA,
    Decision,
    FIFOScheduler,
    HyperBand,
    MedianStopping,
    PopulationBasedTraining,
    ResourceChangingScheduler,
)
from actorrt.tune.search.domains import (
    choice,
    grid_search,
    lograndint,
    loguniform,
    normal,
    qlograndint,
    qloguniform,
    qnormal,
    qrandint,
    quniform,
    randint,
    sample_from,
    uniform,
)
from actorrt.tune.search.optuna_search import OptunaSearch
from actorrt.tune.search.searchers import BasicVariantGenerator
from actorrt.tune.stopping import Plateau
from actorrt.tune.trainable import Trainable, register_trainable
from actorrt.tune.trial import Trial
from actorrt.tune.trial_state import TrialStatus

__all__ = [
    "ASHA",
    "BasicVariantGenerator",
    "Decision",
    "FIFOScheduler",
    "FixedResourceManager",
    "HyperBand",
    "MedianStopping",
    "OptunaSearch",
    "PlacementGroupResourceManager",
    "Plateau",
    "PopulationBasedTraining",
    "ResourceChangingScheduler",
    "Results",
    "Trainable",
    "Trial",
    "TrialStatus",
    "TuneController",
    "TuneError",
    "choice",
    "grid_search",
    "load",
    "lograndint",
    "loguniform",
    "normal",
    "qlograndint",
    "qloguniform",
    "qnormal",
    "qrandint",
    "quniform",
    "randint",
    "register_trainable",
    "run",
    "sample_from",
    "uniform",
]
