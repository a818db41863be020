"""A run's folder as seen from a node that does not share it: each file travels through the controller.

A rank uses it as it would remote storage, under a `relay://` URL.
"""

import os
from typing import Any

from fsspec import AbstractFileSystem, register_implementation

from actorrt.gang.rpc import ControllerClient
from actorrt.storage.served_folder import CHUNK_BYTES

PROTOCOL = "relay"


class RelayFileSystem(AbstractFileSystem):  # type: ignore[misc]
    """Only the calls that `storage.remote` makes for a rank."""

    protocol = PROTOCOL
    root_marker = "/"
    client: ControllerClient

    def _ask(self, *question: Any) -> Any:
        value, error = self.client.ask("file", *question)
        if error is not None:
            raise OSError(*error)
        return value

    def makedirs(self, path: str, exist_ok: bool = False) -> None:
        """Writing a file makes its folders."""

    def cat_file(self, path: str) -> bytes:
        data = b""
        while len(chunk := self._ask("read", path, len(data))) == CHUNK_BYTES:
            data += chunk
        return bytes(data + chunk)

    def pipe_file(self, path: str, value: bytes) -> None:
        self._ask("write", path, 0, value)

    def get_file(self, path: str, file: str) -> None:
        with open(file, "wb") as target:
            while target.write(self._ask("read", path, target.tell())) == CHUNK_BYTES:
                pass

    def put_file(self, file: str, path: str) -> None:
        with open(file, "rb") as source:
            for offset in range(0, os.path.getsize(file) or 1, CHUNK_BYTES):
                self._ask("write", path, offset, source.read(CHUNK_BYTES))

    def ls(self, path: str, detail: bool = False) -> Any:
        return self._ask("list", path)

    def rm_file(self, path: str) -> None:
        self._ask("delete", path)

    def find(self, path: str) -> Any:
        return self._ask("find", path)


def url_through(client: ControllerClient, path: str) -> str:
    RelayFileSystem.client = client
    register_implementation(PROTOCOL, RelayFileSystem, clobber=True)
    return f"{PROTOCOL}://{path}"
