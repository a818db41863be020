"""What each of two replica groups does. A group is one rank, and a step has one part for each group."""

import hashlib
import itertools
import math
import os
import time
from functools import partial

import torch
import torch.distributed as dist

from benchmarks.systems.base import GROUPS, ReplicaApi
from benchmarks.usercode.notes import Notes

_BATCH_ROWS = 32
_STEPS_AFTER_STOP = 3  # More than one group can be ahead of the other.


class Network:
    """Its weights depend only on the parts that its steps have held, bit for bit."""

    def __init__(self, width: int = 256, depth: int = 1) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        sizes = itertools.pairwise([64, *[width] * depth])
        hidden = [layer for size in sizes for layer in (torch.nn.Linear(*size), torch.nn.Tanh())]
        self.model: torch.nn.Module = torch.nn.Sequential(*hidden, torch.nn.Linear(width, 10))
        # A dearer optimizer would hide more of what the exchange costs.
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.9)

    def compute(self, step: int, part: int, pause_s: float = 0) -> None:
        rows = torch.randn(_BATCH_ROWS, 64, generator=torch.Generator().manual_seed(step * GROUPS + part))
        loss = torch.nn.functional.cross_entropy(self.model(rows), rows[:, :10].argmax(dim=1))
        if pause_s:
            time.sleep(pause_s)
        loss.backward()

    def train(self, step: int, parts: list[int]) -> None:
        """One step on the mean gradient of these parts, with no system."""
        self.optimizer.zero_grad()
        for part in parts:
            self.compute(step, part)
        if len(parts) > 1:
            for parameter in self.model.parameters():
                parameter.grad /= len(parts)
        self.optimizer.step()

    def digest(self) -> str:
        digest = hashlib.sha256()
        for parameter in self.model.parameters():
            digest.update(parameter.detach().numpy())
        return digest.hexdigest()


def take_turns_with_ddp(
    api: ReplicaApi, *, notes: Notes, width: int, depth: int, blocks: int, block_steps: int
) -> None:
    """Trains one network with the system and its twin with DDP. The first block of each is a warm-up."""
    if dist.is_initialized():  # That is this group's own world, and DDP needs one of both groups.
        dist.destroy_process_group()
    dist.init_process_group("gloo", f"file://{notes.folder}/store", rank=api.group, world_size=GROUPS)
    network, twin = Network(width, depth), Network(width, depth)
    twin.model = torch.nn.parallel.DistributedDataParallel(twin.model)
    untrained = network.digest()
    trainer = api.trainer(network.model, network.optimizer)
    train = {
        "own": lambda step: trainer.train(network.compute),
        "ddp": lambda step: twin.train(step, [api.group]),
    }
    seconds: dict[str, list[float]] = {name: [] for name in train}
    for block in range(1 + blocks):
        for name in sorted(train, reverse=block % 2 == 1):
            dist.barrier()
            started_at = time.perf_counter()
            for step in range(block * block_steps, (block + 1) * block_steps):
                train[name](step)
            seconds[name].append(time.perf_counter() - started_at)
    dist.barrier()
    notes.add("timed", **{name: sum(taken[1:]) for name, taken in seconds.items()})
    notes.add("ended", pid=os.getpid(), step=trainer.step, weights=network.digest())
    notes.add("twins", untrained=untrained, trained=twin.digest())


def train_until_stopped(api: ReplicaApi, *, notes: Notes, pause_s: float) -> None:
    """Writes down every step that it commits, and ends a few steps after the workload's note says so."""
    network = Network()
    trainer = api.trainer(network.model, network.optimizer)
    compute = partial(network.compute, pause_s=pause_s)
    has_joined, last_step = False, math.inf
    while trainer.step < last_step:
        if not (parts := trainer.train(compute)):
            continue
        at = time.monotonic()
        notes.add("steps", group=api.group, step=trainer.step - 1, parts=parts, at=at)
        if not has_joined:
            has_joined = True
            notes.add("joined", group=api.group, pid=os.getpid(), at=at)
        if notes.read("stop"):
            notes.add("last", step=trainer.step + _STEPS_AFTER_STOP)
            last_step = notes.read("last")[0]["step"]  # The first proposal holds for both groups.
    notes.add("ended", pid=os.getpid(), step=trainer.step, weights=network.digest())
