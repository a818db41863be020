"""Sweeps on a small tmpfs, which is mounted in the namespace that `make test-network` makes."""

import os
import socket
import subprocess

import pytest

import actorrt
from actorrt import tune
from tests.network.disks import fill, small_disk

pytestmark = pytest.mark.network


@pytest.fixture
def disk(tmp_path):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run `make test-network`."
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    with small_disk(tmp_path / "disk", "4m") as folder:  # A run's copy of these tests takes about 1 MB.
        yield folder


def fit(config):
    """Four epochs. The first attempt fills the disk in the third, just before the write named `victim`."""
    saved = actorrt.get_checkpoint()
    for epoch in range(int((saved / "epoch").read_text()) + 1 if saved else 0, 4):
        victim = config["victim"] if epoch == 2 and not saved else None
        folder = actorrt.new_checkpoint()
        if victim in ("trial", "disguised"):
            fill(config["disk"])
        try:
            (folder / "epoch").write_text(str(epoch))
        except OSError:
            if victim == "trial":
                raise
        if victim == "disguised":
            raise RuntimeError("unexpected pos 64 vs 0")  # As `torch.save` puts it.
        if victim in ("commit", "journal"):
            fill(config["disk"])
        if victim == "journal":
            actorrt.report({"padding": "x" * 20_000}, wait=True)
        actorrt.report({"epoch": epoch}, checkpoint=folder, wait=True)


@pytest.mark.filterwarnings("ignore:Some result.json")
@pytest.mark.parametrize("victim", ["journal", "commit", "trial", "disguised"])
async def test_a_full_disk_stops_the_sweep_and_it_resumes(disk, victim):
    def sweep():
        return tune.run(fit, {"disk": str(disk), "victim": victim}, name="run", storage=disk)

    with pytest.raises(tune.TuneError, match=r"No space left on device.*resume"):
        await sweep()
    [trial] = tune.load(disk / "run")
    assert trial.status != "ERROR" and trial.checkpoint.metrics["epoch"] == 1
    (disk / "ballast").unlink()
    [trial] = await sweep()
    assert trial.status == "TERMINATED" and [result["epoch"] for result in trial.history] == [0, 1, 2, 3]
    kept = {name.removesuffix(".json") for name in os.listdir(trial.path) if name.startswith((".", "check"))}
    assert kept == {f"checkpoint_00000{n}-{int(n > 2)}" for n in (1, 2, 3, 4)}


async def test_a_sweep_does_not_begin_on_a_full_disk(disk):
    fill(disk)
    with pytest.raises(tune.TuneError, match="Free some space"):
        await tune.run(lambda config: 1, {}, name="run", storage=disk)
    (disk / "ballast").unlink()
    assert (await tune.run(lambda config: 1, {}, name="run", storage=disk))[0].status == "TERMINATED"


async def test_another_full_disk_is_the_trials_own_error(disk, tmp_path):
    fill(disk)
    [trial] = await tune.run(lambda config: (disk / "cache").write_text("x"), {}, storage=tmp_path / "runs")
    assert trial.status == "ERROR" and isinstance(trial.error, OSError)
