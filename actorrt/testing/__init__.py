"""Clusters of real processes on one host, for tests. `actorrt.testing.fixtures` has them for pytest."""

from actorrt.testing.autoscaling import AutoscalingCluster
from actorrt.testing.local_cluster import Cluster

__all__ = ["AutoscalingCluster", "Cluster"]
