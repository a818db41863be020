"""Nodes from Slurm. See docs/slurm.md."""

from actorrt.engines.slurm.engine import SlurmEngine

__all__ = ["SlurmEngine"]
