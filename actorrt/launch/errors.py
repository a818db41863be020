"""The errors of a launched job."""

from actorrt.errors import ActorrtError


class LaunchError(ActorrtError):
    """A job cannot start or go on."""


class HeadLost(LaunchError):
    """This agent has lost its head or its own node, and may look for the job anew."""
