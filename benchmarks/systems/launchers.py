"""The two launchers, as their installed commands.

torchrun's store outlives a restart, so a new gloo rank can read a dead rank's address, and then fail or hang.
The further restarts that this costs are part of its time.
"""

from benchmarks.systems.base import LaunchSystem


class ActorrtLaunch(LaunchSystem):
    command = ("actorrt", "launch")


class Torchrun(LaunchSystem):
    command = ("torchrun",)
