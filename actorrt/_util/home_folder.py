"""The folder that holds the token, the record of clusters, caches and, by default, runs."""

import os

POD_HOME = "/run/actorrt/home"  # The default in a pod that actorrt has created. It is deleted with the pod.


def home_dir() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("ACTORRT_HOME") or "~/.actorrt"))
