"""Hyper-parameter sweeps."""

from typing import TYPE_CHECKING

from actorrt._util.lazy_exports import export_lazily
from actorrt.actors.client import early_start

if TYPE_CHECKING:
    from actorrt.tune.control.admission import FixedResourceManager as FixedResourceManager
    from actorrt.tune.control.admission import PlacementGroupResourceManager as PlacementGroupResourceManager
    from actorrt.tune.control.step_controller import TuneController as TuneController
    from actorrt.tune.errors import TuneError as TuneError
    from actorrt.tune.results import Results as Results
    from actorrt.tune.results import load as load
    from actorrt.tune.runner import run as run
    from actorrt.tune.schedulers import ASHA as ASHA
    from actorrt.tune.schedulers import Decision as Decision
    from actorrt.tune.schedulers import FIFOScheduler as FIFOScheduler
    from actorrt.tune.schedulers import HyperBand as HyperBand
    from actorrt.tune.schedulers import MedianStopping as MedianStopping
    from actorrt.tune.schedulers import PopulationBasedTraining as PopulationBasedTraining
    from actorrt.tune.schedulers import ResourceChangingScheduler as ResourceChangingScheduler
    from actorrt.tune.search.domains import choice as choice
    from actorrt.tune.search.domains import grid_search as grid_search
    from actorrt.tune.search.domains import lograndint as lograndint
    from actorrt.tune.search.domains import loguniform as loguniform
    from actorrt.tune.search.domains import normal as normal
    from actorrt.tune.search.domains import qlograndint as qlograndint
    from actorrt.tune.search.domains import qloguniform as qloguniform
    from actorrt.tune.search.domains import qnormal as qnormal
    from actorrt.tune.search.domains import qrandint as qrandint
    from actorrt.tune.search.domains import quniform as quniform
    from actorrt.tune.search.domains import randint as randint
    from actorrt.tune.search.domains import sample_from as sample_from
    from actorrt.tune.search.domains import uniform as uniform
    from actorrt.tune.search.optuna_search import OptunaSearch as OptunaSearch
    from actorrt.tune.search.searchers import BasicVariantGenerator as BasicVariantGenerator
    from actorrt.tune.stopping import Plateau as Plateau
    from actorrt.tune.trainable import Trainable as Trainable
    from actorrt.tune.trainable import register_trainable as register_trainable
    from actorrt.tune.trial import Trial as Trial
    from actorrt.tune.trial_state import TrialStatus as TrialStatus
else:  # Controllers and ranks need few of them.
    export_lazily(
        __name__,
        {
            "control.admission": ["FixedResourceManager", "PlacementGroupResourceManager"],
            "control.step_controller": ["TuneController"],
            "errors": ["TuneError"],
            "results": ["Results", "load"],
            "runner": ["run"],
            "schedulers": [
                "ASHA",
                "Decision",
                "FIFOScheduler",
                "HyperBand",
                "MedianStopping",
                "PopulationBasedTraining",
                "ResourceChangingScheduler",
            ],
            "search.domains": [
                "choice",
                "grid_search",
                "lograndint",
                "loguniform",
                "normal",
                "qlograndint",
                "qloguniform",
                "qnormal",
                "qrandint",
                "quniform",
                "randint",
                "sample_from",
                "uniform",
            ],
            "search.optuna_search": ["OptunaSearch"],
            "search.searchers": ["BasicVariantGenerator"],
            "stopping": ["Plateau"],
            "trainable": ["Trainable", "register_trainable"],
            "trial": ["Trial"],
            "trial_state": ["TrialStatus"],
        },
    )

early_start.consider()
