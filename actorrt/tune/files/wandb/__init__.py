"""Sweep files in the format of Weights & Biases, and scripts that use its library."""
