"""The two launchers, as their installed commands."""

from benchmarks.systems.base import LaunchSystem


class ActorrtLaunch(LaunchSystem):
    command = ("actorrt", "launch")


class Torchrun(LaunchSystem):
    command = ("torchrun",)
