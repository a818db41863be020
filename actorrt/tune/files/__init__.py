"""Sweep files, and the trainable that runs their command."""
