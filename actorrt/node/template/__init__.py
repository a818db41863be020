"""Warm starts: templates that import libraries once, and fork workers."""
