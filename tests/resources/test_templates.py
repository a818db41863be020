"""What templates do to GPUs, with a library that starts a stand-in for CUDA when it is imported."""

import os

import pytest

from tests.support import run_script

MASK = "CUDA_VISIBLE_DEVICES"
EAGER = """
import ctypes, os
IMPORTED_BY = os.getpid()
cuda = ctypes.CDLL("libcuda.so.1")
cuda.cuInit(0)
def can_compute():
    return cuda.cuInit(0) == 0
"""
PRELUDE = """
import os, pathlib, sys, actorrt
from actorrt import block
from tests.support import is_gone, wait_until

def starts():
    return [line.split(":") for line in pathlib.Path(os.environ["FAKE_CUDA_LOG"]).read_text().splitlines()]

class User:
    def __init__(self, name):
        self.module = __import__(name)

    def look(self):
        return self.module.IMPORTED_BY != os.getpid(), self.module.can_compute(), os.getpid()

def spawn(gpus, name="eager"):
    return block(actorrt.options(num_gpus=gpus).spawn(User, name))
"""


@pytest.fixture
def env(tmp_path, fake_nvml):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "eager.py").write_text(EAGER)
    (folder / "lazy.py").write_text(EAGER.replace("cuda.cuInit(0)\ndef", "def"))
    path = os.pathsep.join([str(folder), os.getcwd()])
    log = str(tmp_path / "starts")
    return {**fake_nvml, "FAKE_GPUS": "8", MASK: "4,5", "FAKE_CUDA_LOG": log, "PYTHONPATH": path}


@pytest.mark.parametrize("nvml_error", ["0", "9"], ids=["found", "declared"])
def test_no_template_keeps_a_device_and_workers_without_gpus_stay_warm(tmp_path, env, nvml_error):
    source = """
block(actorrt.init(num_gpus=2))
spawn(0)  # The template learns of the library.
assert block(spawn(0).look())[:2] == (True, False)
seen = [block(spawn(1).look()) for _ in range(2)]
assert [it[:2] for it in seen] == [(False, True)] * 2, seen
assert block(spawn(0).look())[:2] == (True, False)

assert {mask for _, mask in starts()} == {"", "4", "5"}, starts()
workers = {it[2] for it in seen}
wait_until(lambda: {int(pid) for pid, mask in starts() if mask and not is_gone(int(pid))} == workers)
"""
    run_script(tmp_path, PRELUDE + source, env={**env, "FAKE_INIT_ERROR": nvml_error})


def test_workers_with_gpus_stay_warm_if_imports_leave_cuda_alone(tmp_path, env):
    source = """
block(actorrt.init())
spawn(0, "lazy")
seen = [block(spawn(share, "lazy").look()) for share in (0.5, 1, 0.5)]
assert [it[:2] for it in seen] == [(True, True)] * 3, seen
assert starts() == [[str(it[2]), mask] for it, mask in zip(seen, "454")], starts()
"""
    run_script(tmp_path, PRELUDE + source, env=env)


def test_a_launchers_template_sees_what_its_agent_does(tmp_path, env):
    (tmp_path / "train.py").write_text("import eager\nassert eager.can_compute()")
    source = """
from actorrt.launch.main import main
assert main(["--nproc-per-node", "auto", "train.py"]) == 0
assert [mask for _, mask in starts()] == ["4,5"] * 3, starts()  # Its template and two ranks.
"""
    run_script(tmp_path, PRELUDE + source, env=env)
