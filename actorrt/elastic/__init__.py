"""Replica groups that start, fail, grow and shrink: the core of training, roles, launches and jobs."""
