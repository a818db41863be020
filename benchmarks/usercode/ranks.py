"""What the two ranks of a training run do. Each function starts with its process group already formed."""

import os
import signal
import threading
import time

import torch
import torch.distributed as dist

from benchmarks.systems.base import RankApi
from benchmarks.usercode import big_file
from benchmarks.usercode.notes import Notes

_PAUSE_BEFORE_KILL_S = 0.25
_BATCH_ROWS = 64
# Ray Train's first report finds an empty queue, and its second only part of a wait.
WARM_UP_REPORTS = 2


def meet(api: RankApi, *, notes: Notes, kills: int) -> None:
    """Makes a collective. Until `kills` ranks have died it goes on making them, and one more dies."""
    generation = _first_collective(notes)
    if generation < kills:
        _arrange_kill(notes, generation, time.monotonic() + _PAUSE_BEFORE_KILL_S)
        while True:
            dist.all_reduce(torch.zeros(1))


def report_each_step(api: RankApi, *, notes: Notes, reports: int) -> None:
    _first_collective(notes)
    model, held_s = _Model(), []
    for step in range(WARM_UP_REPORTS + reports):
        metrics = {"number": step, "loss": model.train(step)}
        started_at = time.perf_counter()
        api.report(metrics, None)
        held_s.append(time.perf_counter() - started_at)
    notes.add("held", seconds=held_s[WARM_UP_REPORTS:])


def report_big_checkpoints(api: RankApi, *, notes: Notes, checkpoints: int, size_mb: int) -> None:
    _first_collective(notes)
    held_s = []
    for number in range(checkpoints):
        folder = None
        if dist.get_rank() == 0:
            big_file.write(folder := api.new_checkpoint(), size_mb, number)
        dist.barrier()  # Or the other rank's report would be timed while it waits for the writing.
        started_at = time.perf_counter()
        api.report({"number": number}, folder)
        held_s.append(time.perf_counter() - started_at)
    notes.add("held", seconds=held_s)


def train_for(
    api: RankApi,
    *,
    notes: Notes,
    duration_s: float,
    pause_s: float,
    steps_per_checkpoint: int,
    kills_after_s: list[float],
) -> None:
    """Trains until `duration_s` after the run's first step, and resumes from a checkpoint if there is one."""
    generation = _first_collective(notes)
    model, step, leads = _Model(), 0, dist.get_rank() == 0
    if (restored := api.get_checkpoint()) is not None:
        step = model.load(restored / "state.pt")
    if leads and generation == 0:
        notes.add("began", at=time.monotonic())
    dist.barrier()
    began_at = notes.read("began")[0]["at"]
    if generation < len(kills_after_s):
        _arrange_kill(notes, generation, began_at + kills_after_s[generation])

    def checkpoint() -> None:
        folder = None
        if leads:
            model.save((folder := api.new_checkpoint()) / "state.pt", step)
        api.report({"number": step}, folder)

    while not _true_for_any_rank(time.monotonic() >= began_at + duration_s):
        loss = model.train(step)
        time.sleep(pause_s)
        if leads:
            notes.add("steps", step=step, loss=loss)
        step += 1
        if step % steps_per_checkpoint == 0:
            checkpoint()
    checkpoint()


def _first_collective(notes: Notes) -> int:
    """Returns the generation: how many kills came before it."""
    total = torch.tensor(dist.get_rank() + 1)
    dist.all_reduce(total)
    at, generation = time.monotonic(), len(notes.read("kills"))
    notes.add("met", generation=generation, at=at, total=total.item(), pid=os.getpid())
    dist.barrier()  # No rank dies before all have written.
    return generation


def _arrange_kill(notes: Notes, generation: int, at: float) -> None:
    """The ranks take turns, since rank 0 also serves the group's store."""

    def die() -> None:
        notes.add("kills", at=time.monotonic())
        os.kill(os.getpid(), signal.SIGKILL)

    if dist.get_rank() == (generation + 1) % dist.get_world_size():
        threading.Timer(at - time.monotonic(), die).start()


def _true_for_any_rank(condition: bool) -> bool:
    votes = torch.tensor(int(condition))
    dist.all_reduce(votes)
    return bool(votes)


class _Model:
    """A small network under DDP. A step's loss depends only on the steps before it, bit for bit."""

    def __init__(self) -> None:
        torch.set_num_threads(1)
        torch.manual_seed(0)
        layers = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
        self._network = torch.nn.parallel.DistributedDataParallel(layers)
        self._optimizer = torch.optim.Adam(self._network.parameters())

    def train(self, step: int) -> float:
        draw = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
        rows = torch.randn(_BATCH_ROWS, 64, generator=draw)
        loss = torch.nn.functional.cross_entropy(self._network(rows), rows[:, :10].argmax(dim=1))
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        return loss.item()

    def save(self, path: os.PathLike[str], step: int) -> None:
        torch.save((self._network.state_dict(), self._optimizer.state_dict(), step), path)

    def load(self, path: os.PathLike[str]) -> int:
        network, optimizer, step = torch.load(path)
        self._network.load_state_dict(network)
        self._optimizer.load_state_dict(optimizer)
        return step
