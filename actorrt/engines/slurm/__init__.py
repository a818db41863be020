"""Nodes from Slurm. See docs/guides/slurm.md."""

from actorrt.engines.slurm.engine import SlurmEngine

__all__ = ["SlurmEngine"]
