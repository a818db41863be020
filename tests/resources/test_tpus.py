import os

import pytest

import actorrt
from actorrt.resources import tpus
from actorrt.resources.offer import make_offer
from tests.workers import Plain


def test_chips_are_accel_files_or_else_googles_vfio_groups(tmp_path):
    assert tpus.count_chips(tmp_path) == 0
    (tmp_path / "dev/accel").mkdir(parents=True)  # Another maker's devices live in a folder of this name.
    (tmp_path / "dev/vfio").mkdir()
    for group, vendor in {"0": "0x1ae0", "1": "0x10de", "2": "0x1ae0", "vfio": "0x1ae0"}.items():
        (tmp_path / "dev/vfio" / group).touch()
        (device := tmp_path / "sys/kernel/iommu_groups" / group / "devices/0000:00:04.0").mkdir(parents=True)
        (device / "vendor").write_text(vendor + "\n")
    assert tpus.count_chips(tmp_path) == 2
    for index in range(4):
        (tmp_path / f"dev/accel{index}").touch()
    assert tpus.count_chips(tmp_path) == 4


def test_the_mask_limits_the_chips():
    assert tpus.choose_chips(4, {}, None) == ["0", "1", "2", "3"]
    assert tpus.choose_chips(4, {"TPU_VISIBLE_CHIPS": "2,3"}, None) == ["2", "3"]
    assert tpus.choose_chips(4, {"TPU_VISIBLE_CHIPS": ""}, None) == []
    with pytest.raises(ValueError, match="twice"):
        tpus.choose_chips(4, {"TPU_VISIBLE_CHIPS": "2,2"}, None)


@pytest.mark.parametrize(
    ("pod", "kind"), [("v4-16", "TPU-V4"), ("v6e-32", "TPU-V6E"), ("tpu7x-8", "TPU-V7X")]
)
def test_only_a_node_with_chips_gets_tpu_labels(monkeypatch, pod, kind):
    variables = {
        "TPU_ACCELERATOR_TYPE": pod,
        "TPU_NAME": "slice",
        "TPU_WORKER_ID": "0",
        "TPU_TOPOLOGY": "2x2x2",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert make_offer(1, 0, {"TPU": 0}, None)["labels"] == {}
    assert make_offer(1, 0, {"TPU": 4}, None)["labels"] == {
        "actorrt.io/accelerator-type": kind,
        "actorrt.io/tpu-slice-name": "slice",
        "actorrt.io/tpu-worker-id": "0",
        "actorrt.io/tpu-topology": "2x2x2",
        "actorrt.io/tpu-pod-type": pod,
    }


async def test_workers_are_told_their_chips():
    async def spawn(chips):
        actor = await actorrt.options(resources={"TPU": chips}).spawn(Plain)
        return actor, await actor.run(lambda: [os.environ.get(name) for name in tpus.WORKER_VARIABLES])

    await actorrt.init(resources={"TPU": 4})
    whole, seen = await spawn(4)
    assert seen == [None] * 4
    await actorrt.kill(whole)
    assert (await spawn(2))[1] == ["0,1", "0,1", "1,2,1", "1,1,1"]
    assert (await spawn(1))[1] == ["2", "2", "1,1,1", "1,1,1"]
    with pytest.raises(ValueError, match="1, 2, 4 or 8"):
        await spawn(3)
