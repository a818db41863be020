"""The yardstick for reporting a checkpoint: a copy of its folder, with no wait for the disk."""

import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.usercode import big_file
from benchmarks.workloads.checks import require


def copy_ms(checkpoints: int, size_mb: int) -> float:
    times_s = []
    for number in range(checkpoints):
        source, copy = Path(tempfile.mkdtemp()), Path(tempfile.mkdtemp())
        big_file.write(source, size_mb, number)
        started_at = time.perf_counter()
        shutil.copytree(source, copy, dirs_exist_ok=True)
        times_s.append(time.perf_counter() - started_at)
        require(big_file.is_whole(copy, size_mb, number), "the copy differs")
        shutil.rmtree(source)
        shutil.rmtree(copy)
    return statistics.mean(times_s) * 1000
