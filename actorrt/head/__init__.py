"""Cluster state and placement."""
