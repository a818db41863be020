"""The one file of a large checkpoint."""

import random
from collections.abc import Iterator
from pathlib import Path

_NAME = "weights"
_BLOCK_BYTES = 1_000_000


def write(folder: Path, size_mb: int, seed: int) -> None:
    with open(folder / _NAME, "wb") as file:
        file.writelines(_blocks(size_mb, seed))


def is_whole(folder: Path, size_mb: int, seed: int) -> bool:
    with open(folder / _NAME, "rb") as file:
        return all(file.read(_BLOCK_BYTES) == block for block in _blocks(size_mb, seed)) and not file.read(1)


def _blocks(count: int, seed: int) -> Iterator[bytes]:
    noise = random.Random(seed).randbytes(_BLOCK_BYTES - 8)
    return (index.to_bytes(8) + noise for index in range(count))
