"""The secret that the processes of a cluster share."""

import contextlib
import os

from actorrt._util.home_folder import home_dir
from actorrt.errors import AuthenticationError

TOKEN_VARIABLE = "ACTORRT_TOKEN"


def new_token() -> bytes:
    return os.urandom(32).hex().encode()


def load_token(*, create: bool) -> bytes:
    """The token from the environment, else from the home folder, where `create` makes one."""
    if token := os.fsencode(os.environ.get(TOKEN_VARIABLE, "")).strip():
        return token
    path = os.path.join(home_dir(), "token")
    if create and not os.path.exists(path):
        _create(path)
    with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
        token = file.read().strip()
    if not token:
        raise AuthenticationError(
            f"There is no token in {path}. Set {TOKEN_VARIABLE} to the cluster's token, or ACTORRT_HOME "
            "to the folder that holds its `token` file."
        )
    return token


def _create(path: str) -> None:
    os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
    draft = f"{path}.{os.urandom(6).hex()}"
    try:
        with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(new_token() + b"\n")
        with contextlib.suppress(FileExistsError):  # Of processes that race, the first wins.
            os.link(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)
