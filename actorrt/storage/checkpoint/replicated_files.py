"""Telling that two ranks saved the same model, though `torch.save` gave them different bytes.

Under DDP the files differ in the GPU that each tensor was on, and in batch norm's running statistics,
which DDP itself replaces with rank 0's. Nothing is unpickled, and no tensor is read.
"""

import itertools
import pickletools
import re
import zipfile

_PICKLE = "data.pkl"
_FILE_ID = ".data/serialization_id"
_PICKLE_BYTES_MAX = 16 << 20
_DEVICE = re.compile(r"(cuda|xpu|hpu):\d+")
BATCH_NORM_STATISTICS = ("running_mean", "running_var")


def hold_same_state(first: str, second: str) -> bool:
    """False for any file that `torch.save` did not write."""
    try:
        return _summary(first) == _summary(second)
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):
        return False


def _summary(path: str) -> object:
    """The file's pickle without its devices, and the size and checksum of each tensor."""
    with zipfile.ZipFile(path) as archive:
        entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
        if entries[_PICKLE].file_size > _PICKLE_BYTES_MAX:
            raise ValueError("Comparing it would hold up the commit.")
        opcodes = [
            (code.name, value) for code, value, _ in pickletools.genops(archive.read(entries[_PICKLE]))
        ]
    # In a state dict's pickle, the text after a tensor's name is the name of the entry with its data.
    texts = itertools.pairwise(value for _, value in opcodes if isinstance(value, str))
    statistics = {f"data/{key}" for name, key in texts if name.endswith(BATCH_NORM_STATISTICS)}
    compared = {name: entries[name] for name in entries.keys() - statistics - {_PICKLE, _FILE_ID}}
    if any(entry.file_size and not entry.CRC for entry in compared.values()):
        raise ValueError("It was saved without checksums.")
    return (
        [
            (code, value)
            for code, value in opcodes
            if not (isinstance(value, str) and _DEVICE.fullmatch(value))
        ],
        {name: (entry.file_size, entry.CRC) for name, entry in compared.items()},
    )
