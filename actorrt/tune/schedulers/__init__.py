"""Schedulers: they rule on each result, and so stop, pause or change trials."""

from actorrt.tune.schedulers.asha import ASHA
from actorrt.tune.schedulers.base import ControllerView, Decision, FIFOScheduler

__all__ = ["ASHA", "ControllerView", "Decision", "FIFOScheduler"]
