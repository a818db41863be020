"""Quantities, labels, devices, and the test of whether a request fits."""
