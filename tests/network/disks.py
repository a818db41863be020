"""A small tmpfs to fill. Only for a process that has a mount namespace of its own."""

import contextlib
import subprocess
from pathlib import Path


@contextlib.contextmanager
def small_disk(folder, size):
    folder.mkdir(exist_ok=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "none", folder], check=True)
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(disk):
    with contextlib.suppress(OSError), open(Path(disk, "ballast"), "ab", buffering=0) as file:
        while True:
            file.write(bytes(4096))
