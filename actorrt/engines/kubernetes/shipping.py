"""The local code that travels to the pods, in their Secret."""

import os
from typing import NamedTuple

from actorrt._util.home_folder import home_dir
from actorrt.storage import packages

CODE_BYTES_MAX = 850 << 10  # A Secret holds 1 MiB, and the command is in it too.


class Code(NamedTuple):
    data: bytes
    summary: str


def pack_folder(folder: str) -> Code:
    if not os.path.isdir(root := os.path.abspath(os.path.expanduser(folder))):
        raise ValueError(f"There is no folder {root} to ship to the pods.")
    return _pack(root, packages.list_files(root, never=home_dir()))


def pack_script(path: str) -> Code:
    root, name = os.path.split(os.path.abspath(path))
    return _pack(root, [name])


def path_inside(folder: str, script: str) -> str:
    inside = os.path.relpath(script, root := os.path.abspath(os.path.expanduser(folder)))
    if inside not in packages.list_files(root, never=home_dir()):
        raise ValueError(
            f"{script} would not be shipped: it is outside the working_dir {root}, or a .gitignore lists it."
        )
    return inside


def _pack(root: str, names: list[str]) -> Code:
    if len(data := packages.pack_files(root, names)) > CODE_BYTES_MAX:
        largest = sorted(names, key=lambda name: -os.path.getsize(os.path.join(root, name)))[:3]
        raise ValueError(
            f"The code in {root} is {len(data) >> 10} KiB when compressed, and a Secret has room for "
            f"{CODE_BYTES_MAX >> 10}. The largest: {', '.join(largest)}. List data in a .gitignore, or put "
            "the code in the image or on a volume."
        )
    return Code(data, f"{len(names)} file(s) from {root}")
