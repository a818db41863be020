"""Two replica groups train on the device through a kill, and end as the same function does alone.

With one GPU they share it, over gloo. With two or more each rank has its own, and they use NCCL.
"""

import asyncio
import os
import signal

import torch
from _common import DEVICE, ON_GPU, expect
from support import wait_until
from torch import nn
from torch.distributed.fsdp import fully_shard

import actorrt
from actorrt import train

STEPS, DEATH = 10, 3


def fit(config):
    kind, context = config["kind"], actorrt.context()
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(8, 600), nn.Dropout(0.2), nn.Linear(600, 600), nn.Tanh(), nn.Linear(600, 1)
    )
    model.to(DEVICE, precision := torch.float32 if kind == "autocast" else torch.float64)
    if kind == "fsdp" and torch.distributed.is_initialized():
        fully_shard(model[2])
        fully_shard(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    scaler = torch.amp.GradScaler(DEVICE, 2.0**30, backoff_factor=2.0**-20, enabled=kind == "autocast")
    replica = train.Replica(model, optimizer, state={"scaler": scaler})
    first_step = replica.step
    while replica.step < STEPS:
        if replica.step == DEATH + 2 and context.replica_group == 0 and "is_alone" not in config:
            wait_until(
                lambda: peers_of(replica).has_newcomer or len(peers_of(replica).quorum.sizes) == 2, timeout=90
            )
        for _ in replica.parts(4):
            x = torch.randn(4, 8, device=DEVICE, dtype=precision)
            with torch.autocast(DEVICE, torch.float16, enabled=kind == "autocast"):
                y = model(x)
            scaler.scale((y - x.sum(1, keepdim=True)).square().mean()).backward()
        if (context.replica_group, context.generation, replica.step) == (1, 0, DEATH):
            os.kill(os.getpid(), signal.SIGKILL)  # With buckets in flight.
        replica.commit(before_step=lambda: nn.utils.clip_grad_norm_(model.parameters(), 1.0))
    weight = model[0].weight.full_tensor() if hasattr(model[0].weight, "full_tensor") else model[0].weight
    end = {"weight": weight.detach().cpu(), "scale": scaler.get_scale(), "first_step": first_step}
    if "is_alone" in config:
        return end
    expect(bool(peers_of(replica)._nccl_groups), config["nccl"])
    return torch.save(end, f"{kind}-{context.replica_group}-{context.rank}.pt")


def peers_of(replica):
    return replica._stepper._mean.peers


def averages(config):
    group = actorrt.context().replica_group
    tensors = [
        torch.full((1 << 19,), group, dtype=kind, device=DEVICE) for kind in (torch.float32, torch.bfloat16)
    ]
    expect(train.average(tensors, 1), 1)
    expect([(it.device.type, it.double().mean().item()) for it in tensors], [(DEVICE, 0.5)] * 2)


async def main():
    gpus = torch.cuda.device_count() if ON_GPU else 1
    config, common = {"nccl": gpus > 1}, {"replica_groups": 2, "backend": "torch", "progress": False}
    async with actorrt.init(num_cpus=4, num_gpus=gpus):
        for kind, tolerance in (("float64", 1e-9), ("autocast", 1e-3), ("fsdp", 1e-9)):
            # FSDP2 needs NCCL to shard CUDA tensors over several ranks, and that needs a GPU for each.
            ranks = 2 if kind == "fsdp" and (gpus >= 4 or not ON_GPU) else 1
            shape = {"num_workers": ranks, "num_gpus": 1 if gpus > 1 else 0.25, "max_failures": 1}
            await train.run(fit, {**config, "kind": kind}, **shape, **common)
            alone = fit({"kind": kind, "is_alone": True})
            expect(alone["scale"], 2.0**10 if kind == "autocast" else 1)  # The first step has overflowed.
            for group in range(2):
                end = torch.load(f"{kind}-{group}-0.pt")
                expect(end["first_step"] >= DEATH, group == 1)  # With no checkpoint, so from its peer.
                expect(end["scale"], alone["scale"])
                torch.testing.assert_close(end["weight"], alone["weight"], rtol=0, atol=tolerance)
            print(
                f"{kind}: groups of {ranks} rank(s) went through a kill on {'NCCL' if gpus > 1 else 'gloo'}."
            )
        await train.run(averages, num_workers=1, num_gpus=1 if gpus > 1 else 0.25, **common)
        print("train.average took the mean.")


asyncio.run(main())
