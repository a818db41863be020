"""The hooks that time a GPU's waits under DDP, on CPUs, with the host's clock in place of CUDA's events."""

import time

from actorrt import train
from actorrt.gang.rank.device_waits import DeviceWaits


class HostEvent(float):
    def query(self):
        return True

    def elapsed_time(self, end):
        return (end - self) * 1000


class HostWaits(DeviceWaits):
    is_in_use = True

    def _can_time(self, device):
        return True

    def _mark(self, device):
        return HostEvent(time.monotonic())


def fit(config):
    import torch

    waits, rank = HostWaits(), torch.distributed.get_rank()
    inner = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))
    inner.register_forward_hook(lambda *_: waits.attach())
    model, shares = torch.nn.parallel.DistributedDataParallel(inner), {}
    for slow_in in ("warm-up", "loader", "loss"):
        for step in range(4):
            time.sleep(0.1 * (rank == 1 and slow_in == "loader"))
            loss = model(torch.randn(4, 2)).sum()
            if step == 0:
                waits.take_own_share()
            time.sleep(0.1 * (rank == 1 and slow_in == "loss"))
            loss.backward()
        shares[slow_in] = waits.take_own_share()
    torch.distributed.all_gather_object(both := [None, None], shares)
    return {name: both[1][name] - both[0][name] for name in ("loader", "loss")}


async def test_a_wait_for_the_buffers_or_the_gradients_is_not_own_time(shared_cluster):
    result = await train.run(fit, num_workers=2, backend="torch")
    assert result.metrics["loader"] > 0.3 and result.metrics["loss"] > 0.3
