"""The folder that holds the token, the record of clusters, caches and, by default, runs."""

import os


def home_dir() -> str:
    return os.path.abspath(os.path.expanduser(os.environ.get("ACTORRT_HOME") or "~/.actorrt"))
