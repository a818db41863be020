"""CUDA tensors between processes. The senders' are CPU tensors that torch takes for those of cuda:3."""

from tests.support import run_script

SOURCE = """
import asyncio, contextlib, pickle
from unittest import mock
import torch, actorrt
from actorrt import train
from actorrt.actors.serialization import pickling
from actorrt.testing import Cluster


class Marked(torch.Tensor):
    pass


class Wrapper(torch.Tensor):
    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        raise NotImplementedError(function)

    def __reduce_ex__(self, protocol):
        rebuild, (inner, kind, args, state) = super().__reduce_ex__(protocol)
        return rebuild, (inner, kind, (*args[:6], torch.device("cuda:3"), args[7]), state)


class Sent:
    '''Unpickles as its value, which is pickled as if it were on a GPU.'''

    def __init__(self, value):
        self.value = value

    def __reduce__(self):
        with on_a_gpu():
            return pickle.loads, (pickling.dumps(self.value),)


@contextlib.contextmanager
def on_a_gpu():
    copies = []

    def to_cpu(tensor):
        copies.append(tensor.clone())
        return copies[-1]

    def is_cuda(storage):
        return all(storage.data_ptr() != copy.untyped_storage().data_ptr() for copy in copies)

    with (
        mock.patch.object(torch.Tensor, "cpu", to_cpu),
        mock.patch.object(torch.Tensor, "is_cuda", property(lambda it: is_cuda(it.untyped_storage()))),
        mock.patch.object(torch.UntypedStorage, "is_cuda", property(is_cuda)),
        mock.patch("torch.serialization.location_tag", lambda it: "cuda:3" if is_cuda(it) else "cpu"),
    ):
        yield


def samples():
    noted = torch.ones(2)
    noted.note = "kept"
    return {
        "large": torch.arange(1 << 17, dtype=torch.float32),
        "view": torch.arange(1 << 17).reshape(512, -1)[3:5, ::64].t(),
        "empty": torch.ones(0, dtype=torch.bfloat16),
        "computed": torch.ones(2, requires_grad=True) * 2,
        "parameter": torch.nn.Parameter(torch.ones(2)),
        "noted": noted,
        "subclass": torch.ones(2).as_subclass(Marked),
        "new dtype": torch.ones(2).to(torch.float8_e4m3fn).as_subclass(Marked),
        "plain new dtype": torch.ones(2).to(torch.float8_e4m3fn),
        "sparse": torch.eye(2).to_sparse(),
    }


def check(arrived):
    for name, sent in samples().items():
        got = arrived[name]
        assert (type(got), got.dtype, got.requires_grad) == (type(sent), sent.dtype, sent.requires_grad), name
        assert got.device.type == "cpu" and torch.equal(got.to_dense().float(), sent.to_dense().float()), name
    assert arrived["noted"].note == "kept"


def targets(pickled):
    '''Where the tensors would go if CUDA worked here.'''
    seen = set()
    with (
        mock.patch("torch.cuda.is_available", lambda: True),
        mock.patch.object(torch.Tensor, "to", lambda tensor, device: seen.add(device) or tensor),
        mock.patch("torch.serialization.default_restore_location", lambda it, to: seen.add(to) or it),
    ):
        pickle.loads(pickled)
    return seen - {"cpu"}


class Peer:
    def check(self, value):
        check(value)
        return Sent(samples())

    def targets(self, pickled):
        return targets(pickled)


class Target:
    '''Unpickles as the devices that its tensors would go to.'''

    def __init__(self, pickled):
        self.pickled = pickled

    def __reduce__(self):
        return targets, (self.pickled,)


def rank(config, found):
    assert found == {f"cuda:{actorrt.context().local_rank}"}, found


async def main():
    with on_a_gpu():
        plain, ours = pickle.dumps(samples()), pickling.dumps(samples())
        assert len(pickling.dumps(samples()["view"])) < 2000
    try:
        pickle.loads(plain)
    except RuntimeError as error:
        assert "CUDA" in str(error)
    else:
        raise AssertionError("The stand-in does not act as a CUDA tensor does.")

    tied = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    tied[1].weight = tied[0].weight
    wrapper = torch.Tensor._make_wrapper_subclass(Wrapper, (2,))
    async with Cluster() as cluster:
        await cluster.add_node(num_cpus=2, num_gpus=2)
        async with actorrt.init():
            peer = await actorrt.spawn(Peer)
            check(await peer.check(Sent(samples())))
            check(await actorrt.get(await actorrt.put(Sent(samples()))))
            module = await actorrt.get(await actorrt.put(Sent(tied)))
            assert module[0].weight is module[1].weight
            assert torch.equal(module(torch.ones(2)), tied(torch.ones(2)))
            assert (await actorrt.get(await actorrt.put(wrapper))).device.type == "cpu"
            assert await peer.targets(ours) == targets(ours) == set()
            with mock.patch.multiple(torch.cuda, is_initialized=lambda: True, current_device=lambda: 5):
                assert targets(ours) == {"cuda:5"}
            for detached in (False, True):
                run = {"data": {"found": Target(ours)}, "detached": detached, "name": str(detached)}
                await train.run(rank, num_workers=2, num_gpus=1, **run)

asyncio.run(main())
"""


def test_cuda_tensors_arrive_on_the_receivers_own_device_or_the_cpu(tmp_path, fake_nvml):
    run_script(tmp_path, SOURCE, env={**fake_nvml, "FAKE_GPUS": "0"})  # Made up, even on a host with GPUs.
