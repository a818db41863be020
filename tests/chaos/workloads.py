"""The kinds of run. A *lane* is runs of one kind, one after another: fifo-0, fifo-1 and so on."""

import actorrt
from actorrt import train, tune
from tests.chaos.trainables import TABLE, TRIAL_STEPS, ddp, trial

# Each side has its own caller and its own hosts, so that faults in sweeps need not cost an import of torch.
SIDES = {"sweeps": ("fifo", "asha", "pbt", "tasks"), "training": ("ddp", "elastic")}
REPEATABLE = ("fifo", "ddp")  # Their run 0 is left undisturbed, and every later one must equal it.
TRIALS, RUNGS = 6, (2, 4, 8, TRIAL_STEPS)
ELASTIC_RANKS = (1, 3)
STEP_S = 0.2


def lane_of(run):
    return run.partition("-")[0]


def is_sweep(run):
    return lane_of(run) in SIDES["sweeps"]


def start(run, storage, step_s=STEP_S):
    lane, number = lane_of(run), int(run.partition("-")[2])
    common = {
        "name": run,
        "storage": storage,
        "label_selector": {"side": "sweeps" if is_sweep(run) else "training"},
        "checkpoints": actorrt.CheckpointConfig(2),
        "max_failures": -1,  # What was charged to it is checked afterwards.
        "progress": False,
    }
    if lane == "ddp":
        return train.run(ddp, {"step_s": step_s}, num_workers=2, backend="torch", strategy="SPREAD", **common)
    if lane == "elastic":
        place = {"num_workers": ELASTIC_RANKS, "resources": {"seat": 1}}
        return train.run(ddp, {"step_s": step_s}, backend="torch", **place, **common)
    rates = tune.uniform(0.1, 1)
    own = {
        "fifo": {"seed": 0},
        "asha": {
            "scheduler": tune.ASHA(TRIAL_STEPS, 2, 2, promote=number % 2 == 1),
            "data": {"table": TABLE},
        },
        "pbt": {"scheduler": tune.PopulationBasedTraining(4, {"lr": rates})},
    }[lane]
    settings = {"num_samples": TRIALS, "max_concurrent": 3, "metric": "loss", "mode": "min", "seed": number}
    return tune.run(trial, {"lr": rates, "step_s": step_s}, **settings | common | own)


def histories(outcome):
    """Of what a run returned, or of what was loaded from its folder."""
    return [it.history for it in (outcome if isinstance(outcome, tune.Results) else [outcome])]
