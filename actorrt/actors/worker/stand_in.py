"""A spare imports this in place of a user's module. See `rehearsal.py`."""


class StandIn:
    pass
