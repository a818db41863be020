"""Benchmarks of actorrt beside its peers and bare floors. docs/benchmarks.md gives the method."""
