"""Each scheduler and Optuna with real processes, through a controller that is killed on the way."""

import os
import signal

import pytest

import actorrt
from actorrt import tune
from tests.integrations import tracked


class Climb(tune.Trainable):
    """Gains `rate` at each step, so its height tells whose steps it has taken."""

    def setup(self, config):
        self.height = 0

    def step(self):
        self.height += self.config["rate"]
        threads = int(os.environ["OMP_NUM_THREADS"])
        return {"height": self.height, "rate": self.config["rate"], "pid": os.getpid(), "threads": threads}

    def save_checkpoint(self, folder):
        return self.height

    def load_checkpoint(self, height):
        self.height = height


def climb(config):
    saved = actorrt.get_checkpoint()
    height = float((saved / "height").read_text()) if saved else 0
    while True:
        height += config["rate"]
        folder = actorrt.new_checkpoint()
        (folder / "height").write_text(str(height))
        actorrt.report({"height": height, "rate": config["rate"], "pid": os.getpid()}, checkpoint=folder)


def dying_once(marker, trial_number, iteration, last=None):
    """A stop rule, which runs in the controller, that kills it the first time that a trial gets so far.

    With no `trial_number`, any trial does. In a population, one that copies another skips iterations.
    """

    def stop(trial, result):
        is_chosen = trial_number in (None, int(trial.id))
        if is_chosen and result["training_iteration"] == iteration and not marker.exists():
            marker.touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return result["training_iteration"] == last

    return stop


async def sweep(trainable, rates, scheduler, **keywords):
    space = {"rate": tune.grid_search(rates)}
    results = await tune.run(
        trainable, space, metric="height", mode="max", scheduler=scheduler, progress=False, seed=0, **keywords
    )
    for trial in results:
        assert (trial.status, trial.error) == ("TERMINATED", None)
        assert [r["training_iteration"] for r in trial.history] == list(range(1, len(trial.history) + 1))
        assert trial.last_result["height"] == pytest.approx(sum(r["rate"] for r in trial.history))
    return results


def lengths(results):
    return [len(trial.history) for trial in results]


@pytest.mark.parametrize("trainable", [Climb, climb])
async def test_asha_pauses_and_promotes(shared_cluster, tmp_path, trainable):
    asha, stop = tune.ASHA(9, 1, 3, promote=True), dying_once(tmp_path / "died", 6, 2)
    results = await sweep(trainable, [5, 4, 3, 9, 2, 1, 8, 7, 6], asha, stop=stop, max_concurrent=1)
    assert (tmp_path / "died").exists() and lengths(results) == [3, 1, 1, 9, 1, 1, 3, 3, 1]
    assert len({result["pid"] for result in results[3].history}) == 2


@pytest.mark.parametrize("trainable", [Climb, climb])
async def test_hyperband_with_a_full_and_a_partial_bracket(shared_cluster, tmp_path, trainable):
    rates, expected = list(range(1, 13)), [1] * 6 + [3, 3, 9] + [3, 3, 9]
    assert lengths(await sweep(trainable, rates, tune.HyperBand(9, 3))) == expected
    stop = dying_once(tmp_path / "died", 7, 2)
    resumed = lengths(await sweep(trainable, rates, tune.HyperBand(9, 3), stop=stop))
    assert (tmp_path / "died").exists() and resumed == expected


async def test_median_stopping(shared_cluster, tmp_path):
    stop = dying_once(tmp_path / "died", 3, 1, last=5)
    results = await sweep(Climb, [4, 6, 8, 1, 9], tune.MedianStopping(2), stop=stop, max_concurrent=1)
    assert (tmp_path / "died").exists() and lengths(results) == [5, 5, 5, 2, 5]


@pytest.mark.parametrize("trainable", [Climb, climb])
async def test_a_population_larger_than_its_slots_takes_turns_and_copies_its_best(
    shared_cluster, tmp_path, trainable
):
    pbt = tune.PopulationBasedTraining(2, {"rate": tune.uniform(0, 1000)}, resample_probability=0)
    stop, keep = dying_once(tmp_path / "died", None, 5, last=8), actorrt.CheckpointConfig(num_to_keep=1)
    # One at a time, with its commits. Or a trial could finish while its donor still starts or saves.
    results = await sweep(trainable, [100, 50, 2, 1], pbt, stop=stop, max_concurrent=1, checkpoints=keep)
    assert (tmp_path / "died").exists() and lengths(results) == [8] * 4
    assert results[3].lineage and results[3].last_result["height"] > 100
    for trial in results:
        for step in trial.lineage[-1:]:
            assert trial.config == step["changes"]
            assert {r["rate"] for r in trial.history[step["donor_iteration"] :]} == {trial.config["rate"]}
    assert [trial.lineage for trial in tune.load(results.path)] == [trial.lineage for trial in results]


async def test_a_trial_of_a_population_pauses_for_one_that_waits_for_the_cluster(shared_cluster):
    pbt = tune.PopulationBasedTraining(2, {"rate": tune.uniform(0, 1000)})
    results = await sweep(Climb, [1, 1], pbt, stop={"training_iteration": 3}, num_cpus=4)
    first = min(results, key=lambda trial: trial.history[0]["timestamp"])
    assert first.history[1]["pid"] != first.history[2]["pid"]


async def test_the_last_trial_grows_into_the_idle_cluster(shared_cluster, tmp_path, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    stop = dying_once(tmp_path / "died", 0, 4, last=5)
    [trial] = await sweep(Climb, [1], tune.ResourceChangingScheduler(interval=2), stop=stop)
    assert (tmp_path / "died").exists() and trial.resources == [{"CPU": 4}]
    assert [result["threads"] for result in trial.history] == [1, 1, 4, 4, 4]


async def test_a_plateau_stops_a_trial(shared_cluster):
    results = await sweep(Climb, [0, -1], None, stop=tune.Plateau("height", "max", patience=3))
    assert lengths(results) == [4, 4]


async def test_optuna_with_asha_resumes_to_the_trials_of_an_unbroken_sweep(shared_cluster, tmp_path):
    import optuna

    told = tmp_path / "told"

    class Telling(optuna.samplers.TPESampler):
        def after_trial(self, study, trial, state, values):
            with told.open("a") as file:
                print(state.name, file=file)

    async def search(num_samples, name):
        results = await tune.run(
            Climb,
            {"rate": tune.uniform(0, 1)},
            num_samples=num_samples,
            metric="height",
            mode="max",
            searcher=tune.OptunaSearch(Telling(seed=0, n_startup_trials=3)),
            scheduler=tune.ASHA(max_t=2),
            max_concurrent=1,
            name=name,
            progress=False,
        )
        return [(trial.config, len(trial.history)) for trial in results]

    unbroken = await search(8, "unbroken")
    states = told.read_text().split()
    assert states == ["COMPLETE" if length == 2 else "PRUNED" for _, length in unbroken]
    assert len(set(states)) == 2
    await search(5, "resumed")
    assert await search(8, "resumed") == unbroken


async def test_a_copy_of_a_last_checkpoint_does_not_beat_its_donor(shared_cluster):
    results = await tracked.population(seed=1)
    assert results[0].lineage[-1]["donor_iteration"] == 6, "it had nothing left to train"
    assert results.best.last_result["score"] == results[0].last_result["score"]
    assert results.best.last_result["score"] == results.best.config["x"] + 5
