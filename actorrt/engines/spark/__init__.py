"""Actors, sweeps, training and TensorFlow-style roles on the executors of a Spark application."""

from actorrt.engines.spark.roles import run_roles
from actorrt.engines.spark.spark_cluster import cluster

__all__ = ["cluster", "run_roles"]
