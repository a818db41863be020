"""The hardware and versions that a run's figures belong to."""

import os
import platform
import re
import subprocess
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path

from benchmarks.harness.contract import CORES
from benchmarks.harness.sandbox import REPOSITORY

_PACKAGES = (
    "actorrt",
    "ray",
    "xoscar",
    "distributed",
    "torchmonarch",
    "torchft",
    "joblib",
    "optuna",
    "torch",
    "numpy",
    "uvloop",
    "msgpack",
)


def describe_setting() -> dict[str, str]:
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return {
        "Date": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        "Processor": _processor(),
        "Cores used": f"{min(CORES, len(os.sched_getaffinity(0)))} of {os.cpu_count()}",
        "Memory": f"{memory_gib:.0f} GiB",
        "Load average at the start": f"{os.getloadavg()[0]:.2f}",
        "Kernel": f"{platform.system()} {platform.release()}",
        "Python": platform.python_version(),
        "Packages": ", ".join(f"{name} {_version(name)}" for name in _PACKAGES),
        "Commit": _commit(),
    }


def _processor() -> str:
    model = re.search(r"^model name\s*: (.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _commit() -> str:
    command = ["git", "describe", "--always", "--dirty"]
    try:
        return subprocess.check_output(command, cwd=REPOSITORY, text=True, stderr=subprocess.DEVNULL).strip()
    except (FileNotFoundError, subprocess.CalledProcessError):
        return "unknown"
