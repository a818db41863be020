"""A replica's rank: it runs the command as its child, and turns a warning into SIGTERM for it."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from actorrt._util.home_folder import home_dir
from actorrt.actors.client import session
from actorrt.actors.client.context import context
from actorrt.cluster.discovery import ADDRESS_VARIABLE
from actorrt.errors import AuthenticationError, CommandFailed
from actorrt.jobs.replicas import OWN_CONTAINER, Replica
from actorrt.node.env.worker_variables import common_variables
from actorrt.node.imports import is_installed_file
from actorrt.node.reaper import describe_exit, signal_group
from actorrt.node.signals import reset_for_exec
from actorrt.node.stack_dumps import COMMAND_SITE
from actorrt.resources.rank_layout import RankPosition, rank_variables
from actorrt.wire.auth import tokens

_POLL_S = 0.05  # A warning interrupts nothing, so it has to be looked for.
_GRANTED_SUFFIXES = ("CUDA_VISIBLE_DEVICES", "_NUM_THREADS")


def resolve(replica: Replica) -> tuple[str, list[str], dict[str, str]]:
    """Its folder, words and own variables, on this machine."""
    root = os.path.abspath(os.path.expanduser(replica.image))
    if not os.path.isdir(root):
        raise ValueError(f"there is no folder {root}. For the local engine, an image is a folder.")
    (entry, *args), env = replica.command(root)
    return root, [*_program(entry, root, env), *args], env


def _program(entry: str, root: str, env: dict[str, str]) -> list[str]:
    if entry == "python":
        return [sys.executable]
    if os.path.isfile(path := os.path.normpath(os.path.join(root, entry))):
        if path.endswith(".py"):
            return [sys.executable, path]
        if not os.access(path, os.X_OK):
            raise ValueError(f"{path} is not executable. Run chmod +x on it, or name its interpreter first.")
        return [path]
    if "/" not in entry and (found := shutil.which(entry, path=env.get("PATH"))):
        return [os.path.abspath(found)]
    advice = (
        "Put only the program in entrypoint, and its arguments in args."
        if " " in entry
        else "Check the image and the name."
    )
    raise ValueError(f"there is no program {entry!r} in {root} or on PATH. {advice}")


def run_replica(config: dict[str, Any]) -> None:
    if context().preempting:
        return None
    try:
        replica = config["replica"]
        if replica.image == OWN_CONTAINER:
            replica = replica._replace(image=_enter_container())
        root, words, own_env = resolve(replica)
        child = subprocess.Popen(
            words,
            cwd=root,
            env=_environment(root, own_env, words[0]),
            stdin=subprocess.DEVNULL,
            process_group=0,
            preexec_fn=reset_for_exec,
        )
    except (OSError, ValueError) as error:
        raise CommandFailed(f"could not be started: {error}") from None
    while child.poll() is None:
        if context().preempting:  # Having seen that, this rank counts as stopped however the command ends.
            return _stop(child)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_POLL_S)
    if (code := child.returncode) and not context().preempting:  # An engine signals the command too.
        raise CommandFailed(describe_exit(-code if code < 0 else code << 8)[0] + ".")
    return None


def _enter_container() -> str:
    """Take the variables of this node's image in place of the host's, and return its working directory."""
    from actorrt.engines.kubernetes.pod import container_environment

    folder, env = container_environment()
    granted = {name: value for name, value in os.environ.items() if name.endswith(_GRANTED_SUFFIXES)}
    os.environ.clear()
    os.environ.update(env | granted)
    return folder


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """Wait for its whole group, as a shell dies at once. The controller ends the grace period."""
    signal_group(child.pid, signal.SIGTERM)
    child.wait()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.waitpid(-child.pid, 0)


def _environment(root: str, own: dict[str, str], program: str) -> dict[str, str]:
    # This process is the lone rank of a gang, which would only mislead the command.
    of_rank = {*rank_variables(RankPosition(0, 1, 0, 1, 0), 1, ""), *common_variables(os.environ)}
    env = {name: value for name, value in os.environ.items() if name not in of_rank}
    env = {"PYTHONUNBUFFERED": "1", **env, "PWD": root, **_membership(), **own}
    if program == sys.executable and not is_installed_file(__file__):
        checkout = str(Path(__file__).parents[2])  # This very copy of actorrt, as its workers have.
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [env.get("PYTHONPATH"), checkout]))
    env["PYTHONPATH"] = os.pathsep.join(filter(None, [COMMAND_SITE, env.get("PYTHONPATH")]))
    return env


def _membership() -> dict[str, str]:
    """Programs print their environments, so the token is there only if the home folder does not have it."""
    current = session.current()
    env = {ADDRESS_VARIABLE: current.address, "ACTORRT_HOME": home_dir()}
    with contextlib.suppress(AuthenticationError, OSError):
        if tokens.load_token(create=False) == current.token:
            return env
    return {**env, tokens.TOKEN_VARIABLE: os.fsdecode(current.token)}
