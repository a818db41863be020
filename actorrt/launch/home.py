"""A home folder for an agent whose own cannot be written, as in many containers. torchrun needs none."""

import contextlib
import os
import tempfile
from collections.abc import Iterator

from actorrt._util.home_folder import home_dir
from actorrt.errors import AuthenticationError
from actorrt.launch.errors import LaunchError
from actorrt.launch.settings import LaunchSettings, Notify
from actorrt.wire.auth import tokens


@contextlib.contextmanager
def writable_home(settings: LaunchSettings, notify: Notify) -> Iterator[bytes]:
    """Make sure of a home folder that can be written, and give the token."""
    try:
        os.makedirs(home_dir(), mode=0o700, exist_ok=True)
        tempfile.TemporaryFile(dir=home_dir()).close()
        problem = None
    except OSError as error:
        problem = f"Cannot write to {home_dir()}: {error.strerror}."
    if problem is None:
        yield tokens.load_token(create=True)
        return
    if settings.run_name and not settings.storage:
        raise LaunchError(f"{problem} Give --storage for --run-name, or set ACTORRT_HOME.")
    try:
        token = tokens.load_token(create=False)
    except (OSError, AuthenticationError):
        if settings.most > 1 or settings.rendezvous.backend == "actorrt":
            raise LaunchError(
                f"{problem} Set ACTORRT_HOME to a folder that the agents share, or "
                f"{tokens.TOKEN_VARIABLE} to the same secret for each."
            ) from None
        token = tokens.new_token()
    notify(f"{problem} This agent uses a temporary folder in place of ACTORRT_HOME, until it ends.")
    with tempfile.TemporaryDirectory(prefix="actorrt-home-", ignore_cleanup_errors=True) as folder:
        os.environ["ACTORRT_HOME"] = folder
        with open(os.path.join(folder, "token"), "wb") as file:
            file.write(token)
        yield token
