"""The NCCL groups of replicas are formed, aborted and formed again. On "cpu" a stand-in plays NCCL."""

import contextlib
import threading
from pathlib import Path

import pytest
import torch
from _common import DEVICE, ON_GPU, expect
from support import wait_until
from torch import distributed

from actorrt.gang.rank.process_group import serve_store
from actorrt.train.exchange.nccl import NcclGroup

if not ON_GPU:
    from tests.train import nccl_stand_in

    nccl_stand_in.install()

device = torch.empty(0, device=DEVICE).device
store = serve_store("127.0.0.1", 0)


def threads():
    names = [thread.name for thread in threading.enumerate()]
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            names.append((task / "comm").read_text().strip())
    return names


for quorum in range(3):
    group = NcclGroup(distributed.PrefixStore(str(quorum), store), 0, 1)
    connecting = threading.Thread(target=group.connect, args=[device])  # As in a rank.
    connecting.start()
    connecting.join()
    expect([name for name in threads() if name.startswith("pt_nccl_")], [])  # No watchdog, and no monitor.
    for kind in (torch.float64, torch.bfloat16):
        group.allreduce([values := torch.full((1 << 20,), 3, dtype=kind, device=device)]).wait()
        group.broadcast([values.view(torch.uint8)], distributed.BroadcastOptions()).wait()
        expect(values.double().mean().item(), 3)
    group.allreduce([torch.ones(1 << 24, device=device)])  # Nobody waits for this one.
    group.abort()
    wait_until(lambda: "actorrt-abort" not in threads())
    with pytest.raises(RuntimeError, match="aborted"):
        group.allreduce([values])
    expect(torch.ones(8, device=device).sum().item(), 8)
print("Three groups were formed and aborted, and the device still works.")
