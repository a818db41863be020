"""Carries a program's state in memory to its workers, so that they compute what it would have.

`history.py` records, from `import actorrt` on, what the program changes in its own modules and in libraries.
`sending.py` packs that for a worker, where `receiving.py` unpacks it, and `replay.py` makes the same
changes between the same imports.
"""
