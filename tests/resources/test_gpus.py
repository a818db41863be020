"""GPUs are found through the real pynvml, in processes that load a fake driver library."""

import asyncio
import json
import os

import pytest

import actorrt
from actorrt.resources.gpus import model_of
from actorrt.resources.offer import make_offer
from tests.support import overview, run_script, until
from tests.workers import Plain

MASK = "CUDA_VISIBLE_DEVICES"


@pytest.fixture
def detect(tmp_path, fake_nvml):
    def run(num_gpus=None, **env):
        source = f"""
            import json
            from actorrt.resources.offer import make_offer
            print(json.dumps(make_offer(1, {num_gpus}, None, None)["devices"].get("GPU", [])))
        """
        result = run_script(tmp_path, source, env={**fake_nvml, "FAKE_GPUS": "8", **env}, check=False)
        return json.loads(result.stdout or "null"), result.stderr

    return run


@pytest.mark.parametrize(
    ("env", "ids"),
    [
        ({"FAKE_GPUS": "2"}, ["0", "1"]),
        ({"FAKE_GPUS": "0"}, []),
        ({MASK: "4,6"}, ["4", "6"]),
        ({MASK: " 6, 4,"}, ["6", "4"]),
        ({MASK: ""}, []),
        ({MASK: "-1"}, []),
        ({MASK: "NoDevFiles"}, []),
        ({MASK: "0,2,-1,1"}, ["0", "2"]),
        ({MASK: "GPU-a3-beef,GPU-a1"}, ["GPU-a3-beef", "GPU-a1"]),
        ({MASK: "MIG-1-feed,MIG-0-feed", "FAKE_MIG": "0"}, ["MIG-1-feed", "MIG-0-feed"]),
        ({MASK: "MIG-GPU-a0-beef/1/0,MIG-GPU-a0-beef/2/0"}, ["MIG-GPU-a0-beef/1/0", "MIG-GPU-a0-beef/2/0"]),
        ({"FAKE_GPUS": "2", "FAKE_MIG": "1"}, ["GPU-a0-beef", "MIG-0-feed", "MIG-1-feed"]),
        ({"FAKE_GPUS": "2", "FAKE_OTHER": "0"}, ["GPU-a0-beef", "GPU-a1-beef"]),
        ({"FAKE_GPUS": "2", "FAKE_OTHER": "0", "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}, ["0", "1"]),
        ({"FAKE_INIT_ERROR": "9", MASK: "0"}, []),
    ],
)
def test_what_is_found_quietly(detect, env, ids):
    assert detect(**env) == (ids, "")


@pytest.mark.parametrize(
    ("env", "ids", "words"),
    [
        ({"FAKE_INIT_ERROR": "18"}, [], "version mismatch"),
        ({"FAKE_GPUS": "3", "FAKE_LOST": "1"}, ["GPU-a0-beef", "GPU-a2-beef"], "GPU 1 is left out"),
        ({MASK: "0,1,2", "FAKE_LOST": "1"}, ["0", "2"], "GPU is lost"),
        ({MASK: "1,9,2"}, ["1"], "ends at '9'"),
        ({MASK: "GPU-a"}, [], "names no single GPU"),
        ({MASK: "0,1,0"}, None, "names one device twice"),
        ({MASK: "3,GPU-a3"}, None, "as '3' and 'GPU-a3'"),
    ],
)
def test_what_is_warned_of_or_refused(detect, env, ids, words):
    found, stderr = detect(**env)
    assert found == ids
    assert words in stderr


def test_declared_gpus_stay_within_the_mask(detect):
    assert detect(1, **{MASK: "4,6"})[0] == ["4"]
    assert detect(3, FAKE_GPUS="1")[0] == ["0", "1", "2"]
    for mask in ("4,6", ""):
        assert "leaves only" in detect(3, **{MASK: mask})[1]


def test_a_node_has_whole_devices():
    with pytest.raises(ValueError, match="whole number of GPU"):
        make_offer(1, 0.5, None, None)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("NVIDIA H100 80GB HBM3", "H100"),
        ("Tesla V100-SXM2-16GB", "V100"),
        ("NVIDIA GeForce RTX 4090", "RTX-4090"),
    ],
)
def test_the_model_comes_from_the_name(name, model):
    assert model_of(name) == model


@pytest.mark.parametrize("mask", ["4,6", "GPU-a3-beef,GPU-a1-beef", "MIG-0-feed,MIG-1-feed"])
def test_workers_get_the_exact_strings(tmp_path, fake_nvml, mask):
    source = """
        import os, sys, actorrt
        from actorrt import block

        class Peek:
            def see(self):
                return os.environ["CUDA_VISIBLE_DEVICES"], actorrt.context().gpu_ids

        def spawn(gpus):
            return block(actorrt.options(num_gpus=gpus).spawn(Peek))

        block(actorrt.init())
        first, second = ids = sys.argv[1].split(",")
        assert actorrt.context().node_labels["actorrt.io/accelerator-type"] == "A100"
        both = spawn(2)
        assert block(both.see()) == (sys.argv[1], ids)
        block(actorrt.kill(both))
        seen = [block(spawn(gpus).see()) for gpus in (0.5, 0, 1, 0.5)]
        assert seen == [(first, [first]), ("", []), (second, [second]), (first, [first])], seen
    """
    run_script(tmp_path, source, mask, env={**fake_nvml, "FAKE_GPUS": "8", "FAKE_MIG": "7", MASK: mask})


def test_devices_that_strangers_use_are_handed_out_last(tmp_path, fake_nvml):
    source = """
        import pathlib, actorrt
        from actorrt import block
        from tests.support import wait_until

        class Peek:
            def gpu(self):
                return actorrt.context().gpu_ids[0]

        def first_choice():
            actor = block(actorrt.options(num_gpus=1).spawn(Peek))
            gpu = block(actor.gpu())
            block(actorrt.kill(actor))
            return gpu

        block(actorrt.init())
        assert first_choice() == "1"
        pathlib.Path("busy").write_text("1")
        wait_until(lambda: first_choice() == "0")
        both = [block(actorrt.options(num_gpus=1).spawn(Peek)) for _ in range(2)]
        assert [block(actor.gpu()) for actor in both] == ["0", "1"]
    """
    (tmp_path / "busy").write_text("0")
    env = {**fake_nvml, "FAKE_BUSY_FILE": str(tmp_path / "busy"), "PYTHONPATH": os.getcwd()}
    run_script(tmp_path, source, env=env)


async def test_a_fraction_never_spans_devices_on_a_cluster(actorrt_cluster):
    for _ in range(2):
        await actorrt_cluster.add_node(num_cpus=1, num_gpus=2)

    def device():
        return actorrt.context().node_id, os.environ[MASK]

    async def reasons():
        return [entry["reason"] for entry in (await overview())["waiting"]]

    await actorrt.init()
    actors = [await actorrt.options(num_gpus=0.6).spawn(Plain) for _ in range(4)]
    assert len({await actor.run(device) for actor in actors}) == 4
    fifth = asyncio.create_task(actorrt.options(num_gpus=0.6).spawn(Plain))
    assert "no single GPU device has room for 0.6" in (await until(reasons))[0]
    for actor in actors:
        await actorrt.kill(actor)
    await actorrt.kill(await fifth)

    actors = [await actorrt.options(num_gpus=share).spawn(Plain) for share in [1 / 3] * 3 + [0.1] * 10]
    assert len({await actor.run(device) for actor in actors}) == 2
    for actor in actors:
        await actorrt.kill(actor)
    assert all(node.available == node.resources for node in await actorrt.nodes())
