"""A launch's kind of run, and its errors."""

from actorrt.errors import ActorrtError
from actorrt.runs.kinds import RunKind


class LaunchError(ActorrtError):
    """A launch cannot start or go on."""


class HeadLost(LaunchError):
    """This agent has lost its head or its own node, and may look for the launch anew."""


LAUNCH = RunKind("launch", "launch", LaunchError)
