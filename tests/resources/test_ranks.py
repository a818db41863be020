"""Ranks on GPUs that torch cannot use, on MIG slices, and on GPUs that actorrt does not manage."""

import json
import os

import pytest

import actorrt
from actorrt.resources import gpus
from tests.launch.agents import launch
from tests.support import run_script
from tests.workers import Plain

MASK = "CUDA_VISIBLE_DEVICES"
# As much of a CUDA build of torch as a rank touches. FAKE_TORCH says what is wrong with it.
FAKE_TORCH = """
import os, sys, types
from unittest.mock import Mock

def init():
    raise RuntimeError("Error 802: system not yet initialized")

fault, __version__ = os.environ.get("FAKE_TORCH"), "2.11.0"
version = types.SimpleNamespace(cuda=None if fault == "cpu" else "13.0")
cuda = accelerator = Mock(is_available=lambda: not fault, device_count=lambda: 3, init=init)
cuda._is_in_bad_fork = bool
distributed = sys.modules["torch.distributed"] = Mock(__spec__=None)
zeros = manual_seed = Mock()
default_generator = Mock()
"""


@pytest.fixture
def fake_torch(tmp_path):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "torch.py").write_text(FAKE_TORCH)
    return {"PYTHONPATH": str(folder)}


def test_the_cpu_build_of_torch_is_refused_on_real_gpus_only(tmp_path, fake_nvml):
    source = """
        import actorrt, pytest
        from actorrt import block, train

        def fit(config):
            import torch.distributed
            return {"backend": torch.distributed.get_backend()}

        block(actorrt.init(num_cpus=2, num_gpus=2))
        with pytest.raises(Exception, match=r"granted GPU 0 .* torch .*cpu was built without CUDA. Install"):
            block(train.run(fit, num_workers=1, num_gpus=1, backend="torch"))

        class Holder: ...
        holder = block(actorrt.options(num_gpus=1).spawn(Holder))  # Leaves the made-up one.
        assert block(train.run(fit, num_workers=1, num_gpus=1, backend="torch")).metrics["backend"] == "gloo"
    """
    run_script(tmp_path, source, env={**fake_nvml, "FAKE_GPUS": "1"})


@pytest.mark.parametrize(
    ("fault", "driver", "words"),
    [
        ("cpu", "13000", "built without CUDA"),
        ("old", "12080", "needs CUDA 13.0, and the driver supports CUDA 12"),
        ("sick", "13000", "Error 802"),
    ],
)
def test_every_front_end_says_why_cuda_is_unavailable(tmp_path, fake_nvml, fake_torch, fault, driver, words):
    source = """
        import sys, types, actorrt, pytest, torch
        from actorrt import block, train, tune

        def fit(config, context=None):
            return {"gpu": int(torch.cuda.is_available())}

        class Model:
            def __init__(self):
                self.on_gpu = torch.cuda.is_available()

        def with_jax(config):
            sys.modules["jax"] = types.ModuleType("jax")
            import torch

        block(actorrt.init(num_cpus=2))
        words = sys.argv[1]
        for backend in ("torch", None):
            with pytest.raises(Exception, match=words):
                block(train.run(fit, num_workers=2, num_gpus=1, backend=backend))
        with pytest.raises(Exception, match=words):
            block(train.run_roles(fit, {}, {"worker": 1}))
        [trial] = block(tune.run(fit, {}, num_gpus=1))
        assert words in str(trial.error)
        if words == "Error 802":  # Only starting CUDA shows this, and here the GPUs may be JAX's.
            block(train.run(with_jax, num_workers=1, num_gpus=1))
        else:
            with pytest.raises(Exception, match=words):
                block(actorrt.options(num_gpus=1).spawn(Model))
        block(actorrt.spawn(Model))
    """
    env = {**fake_nvml, **fake_torch, "FAKE_TORCH": fault, "FAKE_CUDA_VERSION": driver}
    run_script(tmp_path, source, words, env=env)


@pytest.mark.parametrize(
    ("mask", "expected"),
    [
        ("1,2", [["1,2", "0", 0, 0, "cpu:gloo,cuda:nccl"], ["1,2", "1", 1, 1, "cpu:gloo,cuda:nccl"]]),
        ("MIG-0-feed,MIG-1-feed", [["MIG-0-feed", "0", 0, 0, "gloo"], ["MIG-1-feed", "0", 1, 0, "gloo"]]),
        ("1,MIG-1-feed", [["1", "0", 0, 0, "gloo"], ["MIG-1-feed", "0", 1, 0, "gloo"]]),
    ],
)
def test_what_ranks_see_and_their_backend(tmp_path, fake_nvml, fake_torch, mask, expected):
    source = """
        import json, os, pathlib, actorrt, torch
        from actorrt import train

        def fit(config):
            context = actorrt.context()
            seen = [os.environ["CUDA_VISIBLE_DEVICES"], os.environ["LOCAL_RANK"], context.local_rank]
            seen += torch.cuda.set_device.call_args.args + torch.distributed.init_process_group.call_args.args
            pathlib.Path(f"rank-{context.rank}").write_text(json.dumps(seen))

        actorrt.block(train.run(fit, num_workers=2, num_cpus=0, num_gpus=1, backend="torch"))
    """
    run_script(
        tmp_path, source, env={**fake_nvml, **fake_torch, "FAKE_GPUS": "3", "FAKE_MIG": "0", MASK: mask}
    )
    assert [json.loads((tmp_path / f"rank-{rank}").read_text()) for rank in range(2)] == expected


def launched(tmp_path, count, env):
    show = 'echo "$RANK $LOCAL_RANK ${CUDA_VISIBLE_DEVICES-unset}"'
    ran = launch(tmp_path, "--nproc-per-node", count, "--no-python", "sh", "-c", show, env=env)
    assert ran.returncode == 0, ran.stderr
    return sorted(ran.stdout.splitlines())


def test_launched_workers_get_a_mig_slice_each(tmp_path, fake_nvml):
    env = {**fake_nvml, "FAKE_GPUS": "1", "FAKE_MIG": "0"}
    assert launched(tmp_path, "auto", env) == ["0 0 MIG-0-feed", "1 0 MIG-1-feed"]


@pytest.mark.parametrize("count", ["auto", "gpu"])
def test_the_launcher_asks_torch_for_the_number_of_amd_gpus(tmp_path, fake_torch, count):
    env = {**fake_torch, "ROCR_VISIBLE_DEVICES": "0,1,2"}
    assert launched(tmp_path, count, env) == [f"{rank} {rank} unset" for rank in range(3)]


@pytest.mark.parametrize(
    ("mask", "declared", "expected"), [(None, None, None), ("1", None, "1"), (None, 0, ""), (None, 2, "")]
)
async def test_amd_gpus_stay_visible_unless_they_are_declared(monkeypatch, mask, declared, expected):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "0,1")
    if mask:
        monkeypatch.setenv(MASK, mask)
    async with actorrt.init(num_gpus=declared):
        for start in ("warm", "cold"):
            actor = await actorrt.options(env={"ACTORRT_START": start}).spawn(Plain)
            assert await actor.run(os.getenv, MASK) == expected


def test_device_files_tell_of_drivers_that_nvml_does_not(tmp_path):
    def look():
        return gpus.has_other_driver({}, str(tmp_path)), gpus.choose_gpus(None, {}, 1, str(tmp_path)).real

    (tmp_path / "dev").mkdir()
    assert look() == (False, [])
    (tmp_path / "dev/kfd").touch()
    assert look() == (True, [])
    (tmp_path / "dev/nvidiactl").touch()
    assert look() == (True, ["0"])
