"""Benchmarks of actorrt beside its peers and bare floors. docs/reference/benchmarks.md gives the method."""
