"""Namespaces in which a kill, a mount or a firewall rule can reach only what this program starts."""

import os
import socket
import sys
import tempfile
from pathlib import Path

import click
import psutil

from tests.chaos import witness


def enter(is_inside):
    """Start this program again in such namespaces. There, return a folder for its homes and logs."""
    if not is_inside:
        as_root = ["--map-root-user"] * (os.getuid() != 0)
        spaces = ["--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
        reaping_shell = ["sh", "-c", '"$@"; exit $?', "sh"]
        os.execvp("unshare", ["unshare", *as_root, *spaces, *reaping_shell, *sys.orig_argv, "--inside"])
    if psutil.pids() != [1, os.getpid()] or [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise click.UsageError(
            "This kills processes, so it runs only in namespaces of its own. Omit --inside."
        )
    folder = Path(tempfile.mkdtemp(prefix="chaos-"))
    for name in [name for name in os.environ if name.startswith("ACTORRT_")] + ["PYTHONDONTWRITEBYTECODE"]:
        os.environ.pop(name, None)
    (folder / "tmp").mkdir()
    os.environ.update(ACTORRT_HOME=str(folder / "home1"), TMPDIR=str(folder / "tmp"))
    os.environ[witness.VARIABLE] = str(folder / "witness.jsonl")
    return folder
