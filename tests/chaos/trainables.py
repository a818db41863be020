"""A trial and a DDP job that mostly sleep. Each result names the state before and after its step."""

import hashlib
import time
from pathlib import Path

import actorrt
from tests.chaos.witness import note

TRIAL_STEPS, TRAINING_STEPS = 12, 32
SAVE_EVERY, WAIT_EVERY = 2, 4
TABLE = bytes(range(256)) * 4096  # Large enough for shared memory.


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def advance(state, config, step):
    return digest((state, config["lr"], step))


def trial(config, table=TABLE):
    assert table == TABLE
    saved, first = _resume()
    state = (saved / "state-0").read_text() if saved else "new"
    for step in range(first, TRIAL_STEPS + 1):
        time.sleep(config["step_s"])
        before, state = state, advance(state, config, step)
        loss = config["lr"] + int(state, 16) / 16**17
        _report(step, {"loss": loss, "before": before, "after": state})


def ddp(config):
    import torch

    torch.manual_seed(0)
    net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Tanh(), torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(net.parameters(), lr=0.05, momentum=0.9)
    saved, first = _resume()
    if saved:
        for part, values in zip((net, optimizer), torch.load(saved / "model.pt"), strict=True):
            part.load_state_dict(values)
    model, rank = torch.nn.parallel.DistributedDataParallel(net), actorrt.context().rank

    def state():
        return digest([parameter.tolist() for parameter in net.parameters()])

    def save(folder):
        if rank == 0:
            torch.save([net.state_dict(), optimizer.state_dict()], folder / "model.pt")

    for step in range(first, TRAINING_STEPS + 1):
        time.sleep(config["step_s"])
        before = state()
        x = torch.randn(16, 4, generator=torch.Generator().manual_seed(100 * step + rank))
        loss = (model(x) - x.sum(1, keepdim=True)).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        _report(step, {"loss": loss.item(), "before": before, "after": state()}, save)


def _resume():
    saved = actorrt.get_checkpoint()
    if saved and (saved / "state-0").read_text() != saved.metrics["after"]:
        raise AssertionError(f"{saved} does not hold what was reported with it")
    done = saved.metrics["step"] if saved else 0
    _note("began", step=done)
    return saved, done + 1


def _report(step, metrics, save=lambda folder: None):
    context, folder, wait = actorrt.context(), None, step % WAIT_EVERY == 0
    if step % SAVE_EVERY == 0:
        folder = actorrt.new_checkpoint()
        (folder / f"state-{context.rank}").write_text(metrics["after"])
        save(folder)
    actorrt.report({**metrics, "ranks": context.world_size}, checkpoint=folder, step=step, wait=wait)
    if wait:
        _note("acknowledged", step=step, state=metrics["after"])


def _note(kind, **fields):
    context = actorrt.context()
    *_, run, _, gang = Path(context.trial_dir).parts
    note(kind, run, gang=int(gang), generation=context.generation, **fields)
