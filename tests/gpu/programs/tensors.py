"""CUDA tensors arrive on the receiver's GPU, or on its CPU, and do not start CUDA in a caller."""

import asyncio

import torch
from _common import DEVICE, NODE, expect

import actorrt
from actorrt import train


class Marked(torch.Tensor):
    pass


def samples(device):
    torch.manual_seed(0)
    noted = torch.ones(2, device=device)
    noted.note = "kept"
    return {
        "large": torch.arange(1 << 20, device=device),
        "view": torch.arange(1 << 20, device=device).reshape(1024, -1)[3:5, ::64].t(),
        "empty": torch.ones(0, dtype=torch.bfloat16, device=device),
        "float8": torch.ones(2, device=device).to(torch.float8_e4m3fn),
        "computed": torch.ones(2, device=device, requires_grad=True) * 2,
        "noted": noted,
        "subclass": torch.ones(2, device=device).as_subclass(Marked),
        "sparse": torch.eye(2, device=device).to_sparse(),
        "module": torch.nn.Linear(2, 2).to(device),
    }


def check(arrived, device):
    for name, sent in samples("cpu").items():
        got = arrived[name]
        if name == "module":
            got, sent = got.weight, sent.weight
        expect(
            (name, got.device.type, type(got), got.dtype, got.requires_grad),
            (name, device, type(sent), sent.dtype, sent.requires_grad),
        )
        assert torch.equal(got.cpu().to_dense().float(), sent.to_dense().float()), name


class Peer:
    def make(self):
        return samples(DEVICE)

    def take(self, value, device):
        check(value, device)

    async def fetch(self, ref, device):
        check(await actorrt.get(ref), device)


def rank(config, value):
    check(value, DEVICE)


async def main():
    async with actorrt.init(**NODE):
        with_gpu, without = await asyncio.gather(
            actorrt.options(num_gpus=0.5).spawn(Peer), actorrt.spawn(Peer)
        )
        check(await with_gpu.make(), "cpu")
        assert not torch.cuda.is_initialized()
        own = samples(DEVICE)
        check(await with_gpu.make(), DEVICE)
        ref = await actorrt.put(own)
        for peer, device in ((with_gpu, DEVICE), (without, "cpu")):
            await peer.take(own, device)
            await peer.fetch(ref, device)
        await with_gpu.take(samples("cpu"), "cpu")
        await train.run(rank, num_workers=1, num_gpus=0.5, data={"value": own}, progress=False)


asyncio.run(main())
