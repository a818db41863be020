"""The least that a piece of work can cost in Python on this machine."""
