"""Schedulers: they see each result, and may stop, pause or change trials."""

from actorrt.tune.schedulers.asha import ASHA
from actorrt.tune.schedulers.base import ControllerView, Decision, FIFOScheduler
from actorrt.tune.schedulers.hyperband import HyperBand
from actorrt.tune.schedulers.median import MedianStopping
from actorrt.tune.schedulers.pbt import PopulationBasedTraining
from actorrt.tune.schedulers.resizing import ResourceChangingScheduler

__all__ = [
    "ASHA",
    "ControllerView",
    "Decision",
    "FIFOScheduler",
    "HyperBand",
    "MedianStopping",
    "PopulationBasedTraining",
    "ResourceChangingScheduler",
]
