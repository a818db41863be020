"""Runs measurements in isolation, and turns their figures into a report."""
