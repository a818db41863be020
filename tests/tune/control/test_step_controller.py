import threading

import pytest

import actorrt
from actorrt import tune
from actorrt.storage.checkpoint import checkpoint_store
from actorrt.tune import Decision, Trial, TuneController
from tests.workers import Plain, wait_for_file

pytestmark = pytest.mark.usefixtures("shared_cluster")


@pytest.fixture(scope="module")
def offer():
    return {"num_cpus": 4, "num_gpus": 2, "resources": {"a": 2}}


@pytest.fixture(params=[tune.FixedResourceManager, tune.PlacementGroupResourceManager])
def manager(request):
    return request.param()


class Counting(tune.Trainable):
    def setup(self, config):
        self.total = 0

    def step(self):
        self.total += 1
        return {"total": self.total}

    def save_checkpoint(self, folder):
        return {"total": self.total}

    def load_checkpoint(self, state):
        self.total = state["total"]


class Watcher:
    def __init__(self):
        self.seen = []

    def on_step_end(self, trials):
        self.seen.append([trial.status for trial in trials])

    @property
    def most_running(self):
        return max(statuses.count("RUNNING") for statuses in self.seen)


async def step_until(controller, reached):
    while not reached():
        await controller.step()


async def free_resources():
    [node] = await actorrt.nodes()
    return node.available == node.resources


@pytest.mark.parametrize(
    "bundles",
    [
        [{"CPU": 1}, {"CPU": 3, "GPU": 1}],
        [{"CPU": 1, "a": 2}],
        [{"CPU": 1}, {"a": 2}],
        [{"CPU": 1, "GPU": 1}, {"GPU": 1}],
    ],
    ids=str,
)
async def test_every_bundle_counts(manager, bundles):
    watcher = Watcher()
    controller = TuneController(resource_manager=manager, callbacks=[watcher])
    trials = [Trial(Counting, resources=bundles, stop={"training_iteration": 5}) for _ in range(2)]
    for trial in trials:
        controller.add_trial(trial)
    await step_until(controller, controller.is_finished)
    assert watcher.most_running == 1
    assert watcher.seen[-1] == ["TERMINATED"] * 2
    assert [trial.last_result["training_iteration"] for trial in trials] == [5, 5]
    assert [trial.checkpoint.metrics["total"] for trial in trials] == [5, 5]
    assert await free_resources()
    with pytest.raises(tune.TuneError, match="finished"):
        await controller.step()


async def test_of_four_trials_of_three_quarters_of_a_gpu_two_run_at_once(manager, tmp_path):
    watcher = Watcher()
    controller = TuneController(resource_manager=manager, callbacks=[watcher])
    controller.add_experiment(
        lambda _: wait_for_file(tmp_path / "go"), {}, num_samples=4, resources=[{"GPU": 0.75}]
    )
    await step_until(controller, lambda: controller.live_resources() == {"CPU": 0, "GPU": 1.5})
    await controller.step()
    assert watcher.seen[-1] == ["RUNNING", "RUNNING", "PENDING", "PENDING"]
    (tmp_path / "go").touch()
    await step_until(controller, controller.is_finished)
    assert (watcher.most_running, watcher.seen[-1]) == (2, ["TERMINATED"] * 4)


async def test_a_trials_own_actors_run_in_its_later_bundles(manager):
    def fit(config):
        helper = actorrt.block(actorrt.options(num_cpus=3, num_gpus=1).spawn(Plain))
        try:
            actorrt.block(actorrt.options(resources={"a": 1}).spawn(Plain))
        except actorrt.Unschedulable as error:
            return {"gpus": actorrt.block(helper.run(actorrt.context)).gpu_ids, "refused": str(error)}

    controller = TuneController(resource_manager=manager)
    controller.add_trial(trial := Trial(fit, resources=[{"CPU": 1}, {"CPU": 3, "GPU": 1}]))
    await step_until(controller, controller.is_finished)
    assert trial.last_result["gpus"] == ["0"]
    assert "placement group" in trial.last_result["refused"]


class PauseOnce(tune.FIFOScheduler):
    def __init__(self, bundles=None):
        self.bundles = bundles

    def on_trial_result(self, controller, trial, result):
        if result["training_iteration"] != 1:
            return Decision.NOOP
        if self.bundles:
            trial.update_resources(self.bundles)
        return Decision.PAUSE


@pytest.mark.parametrize("by_scheduler", [True, False])
async def test_resources_change_at_the_resume(manager, by_scheduler):
    controller = TuneController(
        resource_manager=manager, scheduler=PauseOnce([{"CPU": 4}] if by_scheduler else None)
    )
    controller.add_trial(trial := Trial(Counting, resources=[{"CPU": 2}], stop={"training_iteration": 4}))
    await step_until(controller, lambda: trial.status == "RUNNING")
    assert controller.live_resources()["CPU"] == 2
    with pytest.raises(ValueError, match="running"):
        trial.update_resources([{"CPU": 4}])
    await step_until(controller, lambda: trial.status == "PAUSED")
    assert controller.live_resources()["CPU"] == 0
    if not by_scheduler:
        trial.update_resources([{"CPU": 4}])
    await step_until(controller, lambda: trial.status == "RUNNING")
    assert controller.live_resources()["CPU"] == 4
    await step_until(controller, lambda: len(trial.history) == 2)
    assert trial.status == "RUNNING"  # After NOOP.
    assert (await actorrt.nodes())[0].available["CPU"] == 0
    await step_until(controller, controller.is_finished)
    assert [result["total"] for result in trial.history] == [1, 2, 3, 4]


@pytest.mark.parametrize("by_variable", [True, False])
async def test_trials_are_made_lazily(manager, monkeypatch, by_variable):
    monkeypatch.setenv("ACTORRT_MAX_PENDING_TRIALS", "1" if by_variable else "7")
    async with TuneController(
        resource_manager=manager, max_pending_trials=None if by_variable else 1
    ) as controller:
        controller.add_experiment(Counting, {}, num_samples=1_000_000, resources={"CPU": 2})
        await step_until(controller, lambda: controller.live_resources()["CPU"] == 4)
        for _ in range(20):
            await controller.step()
        assert [trial.status for trial in controller.get_trials()] == ["RUNNING", "RUNNING", "PENDING"]
    assert await free_resources()


async def test_leaving_early_stores_the_last_state(monkeypatch, tmp_path):
    def fit(config):
        for step in (1, 2, 3):
            actorrt.report({}, state={"step": step})
        wait_for_file(tmp_path / "never")

    may_commit, commit = threading.Event(), checkpoint_store.commit
    monkeypatch.setattr(checkpoint_store, "commit", lambda *args: may_commit.wait(60) and commit(*args))
    async with TuneController(storage=tmp_path / "runs") as controller:
        controller.add_trial(trial := Trial(fit))
        await step_until(controller, lambda: len(trial.history) == 3)
        may_commit.set()
    [run] = (tmp_path / "runs").glob("*/")
    assert tune.load(run)[0].checkpoint.load() == {"step": 3}
    assert await free_resources()


async def test_a_fixed_budget_is_the_limit_and_what_exceeds_it_is_an_error():
    watcher = Watcher()
    controller = TuneController(resource_manager=tune.FixedResourceManager({"CPU": 1}), callbacks=[watcher])
    controller.add_experiment(lambda config: config["x"], {"x": tune.grid_search([1, 2, 3])})
    controller.add_experiment(lambda config: 0, {}, resources={"CPU": 2})
    with pytest.raises(actorrt.Unschedulable, match=r"whole budget is \{CPU: 1\}"):
        await step_until(controller, controller.is_finished)
    assert [trial.last_result.get("value") for trial in controller.get_trials()] == [1, 2, 3, None]
    assert watcher.most_running == 1


async def test_bundles_that_the_cluster_cannot_hold_are_an_error():
    controller = TuneController()
    controller.add_trial(Trial(Counting, resources=[{"CPU": 1}, {"GPU": 3}]))
    with pytest.raises(actorrt.Unschedulable, match="GPU: 3"):
        await step_until(controller, controller.is_finished)
    assert await free_resources()


async def test_a_stepped_run_records_errors_and_can_be_loaded(tmp_path):
    tune.register_trainable("inverse", lambda config: 1 / config["x"])
    controller = TuneController(storage=tmp_path)
    for x in (0, 2):
        controller.add_trial(Trial("inverse", config={"x": x}))
    await step_until(controller, controller.is_finished)
    assert isinstance(controller.get_trials()[0].error, ZeroDivisionError)
    loaded = tune.load(*tmp_path.iterdir())
    assert [(trial.status, trial.last_result.get("value")) for trial in loaded] == [
        ("ERROR", None),
        ("TERMINATED", 0.5),
    ]
