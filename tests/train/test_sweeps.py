import asyncio
import time

import pytest

import actorrt
from actorrt import train, tune
from tests.support import cli, overview, until
from tests.train.helpers import die, mark, report_step, restored_step, wait_for


def crash_once(config):
    context = actorrt.context()
    for step in range(restored_step() + 1, 4):
        report_step(step, wait=True)
        if step == 2 and context.generation < config["crashes"]:
            die() if context.rank == 1 else time.sleep(600)


async def test_a_trial_of_ranks_is_retried_and_its_error_names_the_rank(shared_cluster):
    def fit(config):
        if config["crashes"] > 1 and actorrt.context().rank == 1:
            raise KeyError("batch")
        crash_once(config)

    space = {"crashes": tune.grid_search([0, 1, 2])}
    results = await tune.run(train.distributed(fit, num_workers=3), space, max_failures=1)
    assert [[row["generation"] for row in trial.history] for trial in results] == [[0, 0, 0], [0, 0, 1], []]
    assert type(results[2].error) is KeyError and "trial 00002 rank 1" in "".join(results[2].error.__notes__)
    assert "first in rank 1 on node" in str(tune.load(results.path)[2].error)
    assert not (await overview())["placement_groups"]


async def test_the_end_of_a_time_budget_finds_gangs_that_wait_for_their_bundles(shared_cluster):
    def fit(config):
        actorrt.report(1)
        time.sleep(600)

    results = await tune.run(train.distributed(fit, num_workers=3), {}, num_samples=3, time_budget=2)
    assert [trial.status for trial in results] == ["TERMINATED", "PENDING", "PENDING"]


async def test_mistakes_with_distributed_trainables(shared_cluster):
    gangs = train.distributed(crash_once, num_workers=5)
    with pytest.raises(actorrt.Unschedulable, match="5 bundles"):
        await tune.run(gangs, {"crashes": 0})
    with pytest.raises(ValueError, match=r"to train\.distributed, not to the sweep"):
        await tune.run(gangs, {}, num_cpus=2)
    with pytest.raises(TypeError, match=r"is for tune\.run"):
        await train.run(gangs, num_workers=2)
    with pytest.raises(ValueError, match="fixed size"):
        train.distributed(crash_once, num_workers=(1, 2))


async def test_a_stepped_controller_runs_gangs(shared_cluster):
    controller = tune.TuneController(max_failures=1)
    controller.add_experiment(train.distributed(crash_once, num_workers=2), {"crashes": 1})
    controller.add_trial(tune.Trial(train.distributed(crash_once, num_workers=3), config={"crashes": 0}))
    while not controller.is_finished():
        await controller.step()
    ends = {
        (trial.last_result["world"], trial.last_result["generation"]) for trial in controller.get_trials()
    }
    assert ends == {(2, 1), (3, 0)}


@pytest.mark.parametrize("ranks", [None, 2])
async def test_a_trial_that_saves_on_a_drain_and_returns_goes_on_elsewhere(actorrt_cluster, tmp_path, ranks):
    def fit(config):
        if actorrt.context().generation:
            return {"restored": restored_step()}
        mark(tmp_path, actorrt.context().node_id)
        wait_for(lambda: actorrt.context().preempting)
        return report_step(7)

    await actorrt_cluster.add_node(num_cpus=0)
    nodes = [await actorrt_cluster.add_node(num_cpus=1) for _ in range(3)]
    await actorrt.init()
    sweep = asyncio.create_task(tune.run(train.distributed(fit, num_workers=ranks) if ranks else fit, {}))
    await until(lambda: len(list(tmp_path.glob("[!.]*"))) == (ranks or 1))
    await asyncio.to_thread(cli, "drain", nodes[0].id)
    assert (await sweep)[0].last_result["restored"] == 7
