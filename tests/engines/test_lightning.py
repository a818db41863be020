import os

import pytest

import actorrt
from actorrt import train, tune
from tests.engines.faults import column, restart_s
from tests.engines.frameworks import isolated as isolated
from tests.engines.frameworks import on_two_ranks as run

pytestmark = [pytest.mark.engines, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def fit():
    from tests.engines.lightning_user import fit

    return fit


@pytest.fixture(scope="module")
def unbroken(fit):
    return run(fit)


def load(checkpoint):
    import torch

    return torch.load(checkpoint / "checkpoint.ckpt")


def weights(checkpoint):
    return {name: tensor.tolist() for name, tensor in load(checkpoint)["state_dict"].items()}


def test_two_ranks_train_one_model(unbroken):
    history = unbroken.history
    assert column(history, "epoch") == [0, 1, 2, 3]
    assert column(history, "step") == [4, 8, 12, 16]
    assert column(history, "ranks") == [2] * 4
    assert column(history, "drift") == [0] * 4
    assert history[-1]["val_loss"] < history[0]["val_loss"] / 5
    assert sorted(os.listdir(unbroken.checkpoint)) == ["checkpoint.ckpt", "optimizer_settings.json"]
    assert load(unbroken.checkpoint)["global_step"] == 16


def test_a_killed_rank_resumes_warm_and_ends_as_an_unbroken_run(fit, unbroken, tmp_path):
    result = run(fit, max_failures=1, faults={"11": "SIGKILL"}, marks=str(tmp_path))
    assert result.restarts == 1
    assert column(result.history, "first_step") == [0, 0, 8, 8]
    assert column(result.history, "val_loss") == column(unbroken.history, "val_loss")
    assert weights(result.checkpoint) == weights(unbroken.checkpoint)
    seconds = restart_s(tmp_path, 11, load(result.checkpoint))
    print(f"Restarted in {seconds:.2f} s.")
    assert seconds < 2  # Importing Lightning takes longer.


def test_sigterm_saves_within_an_epoch_and_spends_no_failure(fit, tmp_path):
    history = run(fit, faults={"6": "SIGTERM"}, marks=str(tmp_path)).history
    assert column(history, "step") == [4, 6, 8, 12, 16]
    assert column(history, "epoch") == [0, 1, 1, 2, 3]
    assert column(history, "first_step") == [0, None, 6, 6, 6]
    assert [row["step"] for row in history if "val_loss" in row] == [4, 8, 12, 16]


def test_sigterm_at_the_end_of_an_epoch_adds_no_report(fit, unbroken, tmp_path):
    result = run(fit, faults={"8": "SIGTERM", "16": "SIGTERM"}, marks=str(tmp_path))
    assert column(result.history, "first_step") == [0, 0, 8, 8]
    assert weights(result.checkpoint) == weights(unbroken.checkpoint)


def test_a_trainer_that_counts_steps_resumes_without_repeating_a_report(fit, tmp_path):
    trainer = {"max_epochs": -1, "max_steps": 14}
    history = run(fit, faults={"8": "SIGTERM"}, marks=str(tmp_path), trainer=trainer).history
    assert column(history, "step") == [4, 8, 12, 14]
    assert column(history, "epoch") == [0, 1, 2, 3]


def test_sigterm_waits_for_accumulated_gradients(fit, tmp_path):
    trainer = {"accumulate_grad_batches": 2, "max_epochs": 2}
    result = run(fit, faults={"3": "SIGTERM"}, marks=str(tmp_path), trainer=trainer)
    assert column(result.history, "step") == [2, 3, 4]


def test_validations_within_an_epoch_are_reported_once(fit, tmp_path):
    trainer = {"val_check_interval": 2, "max_epochs": 2}
    result = run(fit, max_failures=1, faults={"7": "SIGKILL"}, marks=str(tmp_path), trainer=trainer)
    assert column(result.history, "step") == [2, 4, 6, 8]
    assert all(column(result.history, "val_loss"))
    assert result.metrics["first_step"] == 6


def test_an_old_score_is_not_reported_again(fit):
    history = run(fit, trainer={"check_val_every_n_epoch": 2}).history
    assert ["val_loss" in row for row in history] == [False, True, False, True]


def test_ranks_that_would_train_apart_are_refused(fit):
    with pytest.raises(train.TrainError, match="2 ranks, but the Trainer is set up for 1"):
        run(fit, trainer={"devices": 1})


def test_a_trainer_that_does_not_resume_is_refused(fit, tmp_path):
    with pytest.raises(train.TrainError, match=r"Pass ckpt_path=resume_path\(\)"):
        run(fit, max_failures=1, faults={"11": "SIGKILL"}, marks=str(tmp_path), forgets=True)


def test_a_function_that_loads_its_own_weights_may_start_at_step_0(fit, tmp_path):
    faults = {"faults": {"11": "SIGKILL"}, "marks": str(tmp_path)}
    result = run(fit, max_failures=1, forgets=True, callback={"require_resume": False}, **faults)
    assert column(result.history, "step") == [4, 8, 4, 8, 12, 16]


def test_a_changed_learning_rate_outlasts_the_checkpoints(fit, tmp_path):
    def mutated(config):
        fit({**config, "lr": 0.005 if actorrt.context().generation else 0.02})

    result = run(mutated, faults={"8": "SIGTERM"}, marks=str(tmp_path))
    assert result.restarts == 1
    assert load(result.checkpoint)["optimizer_states"][0]["param_groups"][0]["lr"] == pytest.approx(0.005)


def test_asha_stops_gangs(fit):
    sweep = tune.run(
        train.distributed(fit, num_workers=2, backend="torch"),
        {"lr": tune.grid_search([0.05, 0.001, 0.0001])},
        metric="val_loss",
        mode="min",
        scheduler=tune.ASHA(max_t=4, grace_period=1, reduction_factor=2),
        max_concurrent=1,
    )
    results = actorrt.block(sweep)
    assert not results.errors
    assert [len(trial.history) for trial in results] == [4, 1, 1]
    assert [load(trial.checkpoint)["global_step"] for trial in results] == [16, 4, 4]
    assert results.best.config == {"lr": 0.05}


def test_in_a_trial_of_one_process(fit, tmp_path):
    config = {"faults": {"20": "SIGKILL"}, "marks": str(tmp_path)}
    (trial,) = actorrt.block(tune.run(fit, config, max_failures=1))
    assert column(trial.history, "step") == [8, 16, 24, 32]
    assert column(trial.history, "first_step") == [0, 0, 16, 16]


def test_alone(fit, tmp_path):
    fit({"trainer": {"default_root_dir": tmp_path}})  # It checks that it trained to the end.
    assert not os.listdir(tmp_path)


def test_the_ranks_of_an_outer_slurm_job_do_not_mislead(fit, unbroken, monkeypatch):
    outer = {"JOB_ID": 7, "JOB_NAME": "outer", "NTASKS": 8, "NTASKS_PER_NODE": 4, "NNODES": 2}
    for name, value in {**outer, "PROCID": 5, "LOCALID": 1, "NODEID": 1}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    result = run(fit)
    assert column(result.history, "ranks") == [2] * 4
    assert weights(result.checkpoint) == weights(unbroken.checkpoint)


def test_example(run_example):
    assert run_example("lightning_digits.py")[0] > 0.9
