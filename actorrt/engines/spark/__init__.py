"""Actors, sweeps, training and TensorFlow-style roles on the executors of a Spark job."""

from actorrt.engines.spark.hosting import cluster
from actorrt.engines.spark.roles import run_roles

__all__ = ["cluster", "run_roles"]
