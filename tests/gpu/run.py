"""`make test-gpu`: runs the programs beside this file on one GPU, with this interpreter's own torch.

It installs nothing and needs no network. Until it has unpacked the wheels, it uses only the standard library.

It needs one whole NVIDIA GPU, and stops within eight minutes. If the machine lacks our other dependencies or
pytest, first run `make gpu-wheels` where there is a network, and copy the tree with `.venv-gpu-wheels`. The
wheels are for `GPU_PYTHON=3.12` and `GPU_MACHINE=x86_64`, unless you give others.

Each file in `programs` is one check. `ARGS="-k ranks"` picks one, and `ARGS="--device cpu"` tries them out
without a GPU. One GPU cannot settle NCCL between ranks, MIG slices or AMD's GPUs.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WHEELS = ROOT / ".venv-gpu-wheels"
PROBE = """
import ctypes, sys
if sys.argv[1] == "cuda":
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        sys.exit(f"make test-gpu needs a GPU, and found no NVIDIA driver: {error}")
import torch
if sys.argv[1] == "cuda" and not torch.cuda.is_available():
    sys.exit(f"make test-gpu needs a GPU, and torch {torch.__version__} can use none here.")
name = torch.cuda.get_device_name() if sys.argv[1] == "cuda" else "the CPU, which settles nothing about GPUs"
print(f"Python {sys.version.split()[0]}, torch {torch.__version__}, on {name}")
try:
    import actorrt.cli.main, actorrt.train, pynvml, pytest
except ImportError as error:
    command = "make gpu-wheels GPU_PYTHON={}.{}".format(*sys.version_info)
    sys.exit(f"{error}. Run `{command}` where there is a network, and copy the tree.")
"""


def fetch_wheels(python: str, machine: str) -> None:
    needed = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    tags = [f"manylinux2014_{machine}", *(f"manylinux_2_{minor}_{machine}" for minor in range(17, 29))]
    for old in WHEELS.glob("*.whl"):
        old.unlink()
    download = [sys.executable, "-m", "pip", "download", "--quiet", "--only-binary=:all:", f"--dest={WHEELS}"]
    target = [f"--python-version={python}", *(f"--platform={tag}" for tag in tags)]
    subprocess.run([*download, *target, *needed, "pytest"], check=True)


def unpack_wheels(folder: Path) -> None:
    """Wheels for another Python are all left out, as they would hide what this one has installed."""
    wheels = sorted(WHEELS.glob("*.whl"))
    if any(
        "-cp{}{}-".format(*sys.version_info) in wheel.name for wheel in wheels if "-abi3-" not in wheel.name
    ):
        for wheel in wheels:
            with zipfile.ZipFile(wheel) as archive:
                archive.extractall(folder)


def run_checks(device: str, pytest_arguments: list[str]) -> int:
    with tempfile.TemporaryDirectory(prefix="actorrt-gpu-") as scratch:
        unpack_wheels(site := Path(scratch, "site-packages"))  # Templates preload only from such a folder.
        path = [ROOT, ROOT / "tests", site, *filter(None, [os.environ.get("PYTHONPATH")])]
        env = {
            **{name: value for name, value in os.environ.items() if not name.startswith("ACTORRT_")},
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "PYTHONUNBUFFERED": "1",
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "TEST_DEVICE": device,
        }
        if subprocess.run([sys.executable, "-c", PROBE, device], env=env).returncode:
            return 1
        # The other tests' settings would need more packages, and their conftest removes CUDA's variables.
        alone = ["-c", os.devnull, "--noconftest", f"--rootdir={HERE}", "-p", "no:cacheprovider"]
        shown = ["-v", "--capture=no", "--tb=line", "--no-header", f"--basetemp={scratch}/checks"]
        command = [sys.executable, "-m", "pytest", *alone, *shown, HERE / "checks.py", *pytest_arguments]
        return subprocess.run(command, env=env).returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries out the programs."
    )
    parser.add_argument("--fetch-wheels", nargs=2, metavar=("PYTHON", "MACHINE"), help="Such as 3.12 x86_64.")
    flags, others = parser.parse_known_args()
    sys.exit(fetch_wheels(*flags.fetch_wheels) if flags.fetch_wheels else run_checks(flags.device, others))
