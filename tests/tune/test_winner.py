"""Which trial wins, and the mistakes that would make a sweep name another."""

import numpy as np
import pytest

import actorrt
from actorrt import train, tune
from actorrt.catalog.reader import read_run
from actorrt.tune.control.point_queue import PointQueue
from actorrt.tune.search.space import Space

pytestmark = pytest.mark.usefixtures("shared_cluster")


class SeesFinishedTrials(tune.ASHA):
    def on_trial_add(self, controller, trial):
        for other in controller.get_trials()[:-1]:
            assert len(other.history) == 1 and other.last_values["val/loss"] == other.config["x"]
        super().on_trial_add(controller, trial)


async def test_every_reader_ranks_by_the_last_value_of_the_metric(tmp_path, capsys):
    def fit(config):
        for epoch in range(3):
            actorrt.report({"val": {"loss": np.array([config["x"]])}, "timestamp": f"epoch {epoch}"})
        return {"test_loss": 7.0, "time_total_s": -1}

    space, asha = {"x": tune.grid_search([2.0, 1.0, 3.0])}, SeesFinishedTrials(max_t=9, reduction_factor=3)
    keywords = {"metric": "val/loss", "mode": "min", "scheduler": asha, "max_concurrent": 1}
    for _ in ("run", "resume"):
        results = await tune.run(fit, space, name="run", storage=tmp_path, **keywords)
        assert [len(trial.history) for trial in results] == [4, 4, 1]
        assert results.best.id == tune.load(results.path).best.id == "00001"
        shown = capsys.readouterr().err
        assert "best val/loss 1 " in shown and "Best is trial 00001" in shown
    frame = results.dataframe()
    assert list(frame["val/loss"]) == [2, 1, 3] and list(frame["test_loss"][:2]) == [7, 7]
    html = results._repr_html_()
    assert html.index(">00001<") < html.index(">00000<") < html.index(">00002<")
    assert list(results.plot().axes[1].lines[0].get_ydata()) == [2, 1, 3]
    view = read_run(str(results.path)).summary
    assert view.overview()["best"]["value"] == 1
    assert [row["metrics"]["val/loss"] for row in view.leaders(3)] == [1, 2, 3]
    # The user's metrics keep their names, and the clocks still work.
    assert (
        results.best.history[0]["timestamp"] == "epoch 0" and results.best.last_result["time_total_s"] == -1
    )
    assert all(row["seconds"] > 0 and row["updated"] > 1e9 for row in view.leaders(3))


async def test_a_retry_drops_the_last_values_of_the_results_that_it_repeats(tmp_path):
    def fit(config):
        first = not (tmp_path / "tried").exists()
        (tmp_path / "tried").touch()
        for name in ("loss", "a", "b") if first else ("a", "b", "c"):
            actorrt.report({name: 1}, wait=True)
        assert not first

    seen = []
    controller = tune.TuneController(max_failures=1)
    controller.add_trial(trial := tune.Trial(fit))
    while not controller.is_finished():
        await controller.step()
        seen.append(trial.last_values.keys() & {"loss", "a", "b", "c"})
    assert {"loss", "a", "b"} in seen and seen[-1] == {"a", "b", "c"}


async def test_a_metric_that_is_no_number_fails_its_trial_at_once():
    def fit(config):
        if config["returns"]:
            return config["report"]
        while True:
            actorrt.report(config["report"])

    reports = [{"m": "0.9,"}, {"m": np.ones(2)}, {"training_iteration": 0}]
    space = {"report": tune.grid_search(reports), "returns": tune.grid_search([False, True])}
    results = await tune.run(fit, space, metric="m", mode="max", max_failures=-1)
    messages = ["'m' must be a number, not '0.9,'", "not [1.0, 1.0]", "reported as 0 in iteration 1"]
    assert all(messages[index // 2] in str(trial.error) for index, trial in enumerate(results))
    assert len(results) == 6 and not any(trial.history for trial in results)
    keep = actorrt.CheckpointConfig(metric="m", mode="max")
    with pytest.raises(train.TrainError, match="'m' must be a number"):
        await train.run(fit, {"report": reports[0], "returns": True}, num_workers=1, checkpoints=keep)


@pytest.mark.parametrize(
    ("rule", "epochs", "num_samples", "message"),
    [
        ({"stop": {"training_iterations": 5}}, 10**9, 1, "Did you mean 'training_iteration'"),
        ({"stop": {"acuracy": 5}}, 10**9, 1, "Did you mean 'accuracy'"),
        (
            {"stop": tune.Plateau("loss", "min")},
            2,
            1,
            "'loss', which `stop` needs. The reports hold: accuracy",
        ),
        ({"scheduler": tune.ASHA(time_attr="epoch")}, 2, 1000, "'epoch', which the scheduler's `time_attr`"),
    ],
)
async def test_a_rule_for_a_name_that_no_trial_reports_is_an_error(rule, epochs, num_samples, message):
    def fit(config):
        for _ in range(epochs):
            actorrt.report({"accuracy": 0.5})

    with pytest.raises(tune.TuneError, match=message):
        await tune.run(fit, {}, metric="accuracy", mode="max", num_samples=num_samples, **rule)


async def test_a_rule_may_name_what_only_some_trials_report():
    space = {"name": tune.grid_search(["loss", "diverged"])}
    results = await tune.run(
        lambda config: {config["name"]: 1}, space, stop={"diverged": 1}, max_concurrent=1
    )
    assert [trial.status for trial in results] == ["TERMINATED"] * 2


@pytest.mark.parametrize("searcher", [tune.BasicVariantGenerator, tune.OptunaSearch])
async def test_points_that_are_added_to_a_finished_sweep_are_run_once(searcher):
    async def extend(num_samples, *points):
        results = await tune.run(
            lambda config: config["x"],
            {"x": tune.uniform(0, 1)},
            mode="min",
            name="run",
            num_samples=num_samples,
            searcher=searcher(points_to_evaluate=[{"x": x} for x in points]),
        )
        return [x if (x := trial.config["x"]) in (0.25, 0.5, 0.75) else None for trial in results]

    assert await extend(2, 0.5) == [0.5, None]
    assert await extend(4, 0.25, 0.5) == [0.5, None, 0.25, None]
    for _ in range(2):
        assert await extend(4, 0.75) == [0.5, None, 0.25, None, 0.75]


def test_the_points_of_a_run_that_did_not_record_them_are_not_repeated():
    space = Space({"x": tune.uniform(0, 1), "grid": tune.grid_search(["a", "b"])})
    agenda = PointQueue(space, [{"x": 0.25}, {"x": 0.5}])
    for x, grid in [(0.5, 0), (0.5, 1), (0.25, 0)]:
        agenda.on_trial_added({"x": x, "grid": grid})
    assert agenda.upcoming() == (1, {"x": 0.25})
    for x, grid in [(0.25, 1), (0.1, 0)]:
        agenda.on_trial_added({"x": x, "grid": grid})
    assert agenda.upcoming() == (5, None)
