"""Runs for the tests of both trackers."""

import asyncio
import math
import os
import sys
import time

import cloudpickle

import actorrt
from actorrt import tune
from tests.support import until

cloudpickle.register_pickle_by_value(sys.modules[__name__])

ODD_NAMES = ["acc@1 (%)", "acc#1 (%)", "../up", "/a//b/", "", "é\n\udc80", "n" * 300]


def varied(config):
    for epoch in (1, 2):
        metrics = {"loss": config["x"] / epoch, "val": {"top": {"1": epoch}}, "note": "text", "ok": True}
        actorrt.report({**metrics, "bad": math.nan, "far": math.inf}, step=100 * epoch)
    if config["x"] == 2:
        raise ValueError("boom")


VARIED_SPACE = {
    "x": tune.grid_search([1, 2]),
    "net": {"act": "relu", "sizes": [1, 2]},
    "on": True,
    "cls": dict,
}


def oddly_named(config):
    return {name: place for place, name in enumerate(ODD_NAMES)}


def loses_work(config):
    """Its first attempt saves at 1, reports up to 4 and waits to be failed. The next reports 2 and 3."""
    if actorrt.get_checkpoint():
        for epoch in (2, 3):
            actorrt.report({"loss": 10 + epoch})
        return
    (folder := actorrt.new_checkpoint()).joinpath("state").touch()
    for epoch in (1, 2, 3, 4):
        actorrt.report({"loss": epoch}, checkpoint=folder if epoch == 1 else None, wait=True)
    while not os.path.exists(config["fail"]):
        time.sleep(0.005)
    raise ValueError("lost")


class AtFour:
    """As the last callback, it acts once those before it have written the fourth result."""

    def __init__(self, act):
        self.act = act

    def on_step_end(self, trials):
        if trials and len(trials[0].history) == 4:
            self.act()


async def interrupted_at_four(start):
    """`start` is given a callback to add, and returns the run to await."""
    reached = []
    task = asyncio.ensure_future(start(AtFour(lambda: reached.append(True))))
    await until(lambda: reached or task.done())
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()


def climbing(config):
    saved = actorrt.get_checkpoint()
    for epoch in range(saved.metrics["training_iteration"] if saved else 0, 6):
        (folder := actorrt.new_checkpoint()).joinpath("state").touch()
        actorrt.report({"score": config["x"] + epoch}, checkpoint=folder)


async def population(*callbacks, seed=None):
    scheduler = tune.PopulationBasedTraining(2, {"x": tune.uniform(100, 200)})
    space = {"x": tune.grid_search([90.0, 60.0, 30.0, 1.0])}
    results = await tune.run(
        climbing,
        space,
        metric="score",
        mode="max",
        scheduler=scheduler,
        max_concurrent=1,
        seed=seed,
        callbacks=callbacks,
    )
    assert any(trial.lineage for trial in results)
    return results
