"""Distributed training that goes on through failures."""

from actorrt.actors.client import early_start as _early_start

_early_start.consider()  # Before the imports below, which then run beside the template's.

from actorrt.train.arguments import distributed
from actorrt.train.averaging import average
from actorrt.train.errors import TrainError
from actorrt.train.replica.replica import Replica
from actorrt.train.result import Result, load
from actorrt.train.roles import run_roles
from actorrt.train.runner import run

__all__ = ["Replica", "Result", "TrainError", "average", "distributed", "load", "run", "run_roles"]
