"""Real runs for the dashboard to show, and the dashboard as its own process."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import cloudpickle

import actorrt
from actorrt import train, tune

MARKUP = '<img src=x onerror="window.struck=1"></script>&%#? é'

cloudpickle.register_pickle_by_value(sys.modules[__name__])


def _save(text):
    folder = actorrt.new_checkpoint()
    (folder / "state").write_text(str(text))
    return folder


def _fit(config):
    print(f"x is {config['x']}", MARKUP)
    if config["x"] >= 10:
        raise ValueError(f"too big: {config['x']} {MARKUP}")
    if config["x"] == 9:
        raise KeyError("other")
    for epoch in (1, 2, 3):
        loss = float("nan") if config["x"] == 8 else abs(config["x"] - 3) + 1 / epoch
        actorrt.report({"loss": loss, "val": {MARKUP: epoch}}, checkpoint=_save(epoch))


def _climb(config):
    saved = actorrt.get_checkpoint()
    score = float((saved / "state").read_text()) if saved else 0.0
    while True:
        score += config["step"]
        actorrt.report({"score": score}, checkpoint=_save(score))


def _train(config):
    context, saved = actorrt.context(), actorrt.get_checkpoint()
    print(f"rank {context.rank} of generation {context.generation}")
    for step in range(int((saved / "state").read_text()) + 1 if saved else 1, 9):
        time.sleep(0.05 * context.rank)  # Rank 1 is the slow one. It also saves, which can take longer still.
        if (context.rank, context.generation, step) == (1, 0, 6):
            raise RuntimeError("bad batch")
        has_files = context.rank == 1 and step % 4 == 0
        actorrt.report({"loss": 1 / step}, checkpoint=_save(step) if has_files else None, wait=has_files)


async def make_runs(storage):
    """In "grid", trial 3 is best, 8 is NaN, 9 fails, and 10 and 11 fail in another way."""
    common = {"storage": storage, "progress": False}
    async with actorrt.init(num_cpus=4):
        space = {"x": tune.grid_search(list(range(12))), "note": tune.choice([MARKUP, "=1+1"]), "big": 2**60}
        await tune.run(_fit, space, metric="loss", mode="min", name="grid", seed=1, **common)
        await tune.run(_fit, {"x": 1}, name=MARKUP.replace("/", ""), **common)
        await tune.run(
            _climb,
            {"step": tune.grid_search([0.1, 1.0, 2.0, 3.0])},
            metric="score",
            mode="max",
            scheduler=tune.PopulationBasedTraining(2, {"step": tune.uniform(0.1, 3)}),
            stop={"training_iteration": 12},
            max_concurrent=2,  # Taking turns, so that none ends before the others have results.
            name="pbt",
            **common,
        )
        await train.run(_train, {"lr": 0.5}, num_workers=2, max_failures=1, name="ddp", **common)


def gated(folder):
    """A trial that reports each number n once the file `folder/n` is there."""

    def fit(config):
        for number in range(1, 4):
            while not os.path.exists(f"{folder}/{number}"):
                time.sleep(0.005)
            print(f"passed gate {number}")
            actorrt.report({"loss": 1 / number})

    return fit


@contextlib.contextmanager
def dashboard(*args):
    """Gives the link that it prints, and checks that it ends cleanly."""
    command = [sys.executable, "-m", "actorrt", "dashboard", "--port", "0", *map(str, args)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            link = process.stdout.readline().strip()
            assert link, process.stderr.read()
            yield link
        finally:
            process.send_signal(signal.SIGINT)
            errors = process.communicate(timeout=30)[1]
    assert process.returncode == 0 and "Traceback" not in errors, errors
