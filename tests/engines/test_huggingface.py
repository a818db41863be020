import os
from functools import partial

import pytest

import actorrt
from actorrt import train, tune
from tests.engines.faults import column, restart_s
from tests.engines.frameworks import isolated as isolated
from tests.engines.frameworks import on_two_ranks

pytestmark = [pytest.mark.engines, pytest.mark.timeout(300)]


@pytest.fixture(scope="module")
def fit():
    from tests.engines.huggingface_user import fit

    return fit


@pytest.fixture(scope="module")
def output_dir(tmp_path_factory):
    return tmp_path_factory.mktemp("output")


@pytest.fixture(scope="module")
def run(fit, output_dir):
    return partial(on_two_ranks, fit, output_dir=str(output_dir))


@pytest.fixture(scope="module")
def unbroken(run):
    return run()


def weights(result):
    return (result.checkpoint / "model.safetensors").read_bytes()


def test_two_ranks_make_one_checkpoint(unbroken, output_dir):
    history = unbroken.history
    assert column(history, "step") == [4, 8, 12, 16]
    assert column(history, "epoch") == [1, 2, 3, 4]
    assert column(history, "ranks") == [2] * 4
    assert history[-1]["eval_loss"] < history[0]["eval_loss"]
    wanted = {"model.safetensors", "optimizer.pt", "rng_state_0.pth", "rng_state_1.pth"}
    assert wanted <= set(os.listdir(unbroken.checkpoint))
    assert os.listdir(output_dir) == ["note"]


def test_a_killed_rank_resumes_warm_and_ends_as_an_unbroken_run(run, unbroken, tmp_path):
    result = run(max_failures=1, faults={"11": "SIGKILL"}, marks=str(tmp_path))
    assert result.restarts == 1
    assert column(result.history, "first_step") == [0, 0, 8, 8]
    assert column(result.history, "eval_loss") == column(unbroken.history, "eval_loss")
    assert weights(result) == weights(unbroken)
    seconds = restart_s(tmp_path, 11, result.metrics)
    print(f"Restarted in {seconds:.2f} s.")
    assert seconds < 2  # Importing Transformers takes longer.


def test_sigterm_saves_within_an_epoch_and_spends_no_failure(run, unbroken, tmp_path):
    result = run(faults={"6": "SIGTERM"}, marks=str(tmp_path))
    assert column(result.history, "step") == [4, 6, 8, 12, 16]
    assert column(result.history, "first_step") == [0, None, 6, 6, 6]
    assert weights(result) == weights(unbroken)


def test_sigterm_at_the_end_of_an_epoch_adds_no_report(run, unbroken, tmp_path):
    result = run(faults={"8": "SIGTERM", "16": "SIGTERM"}, marks=str(tmp_path))
    assert column(result.history, "first_step") == [0, 0, 8, 8]
    assert weights(result) == weights(unbroken)


def test_sigterm_saves_a_trainer_that_never_would(run, tmp_path):
    arguments = {"eval_strategy": "no", "save_strategy": "no"}
    result = run(faults={"6": "SIGTERM"}, marks=str(tmp_path), arguments=arguments)
    assert column(result.history, "step") == [6, 16]
    assert result.checkpoint.metrics["step"] == 6
    assert "train_loss" in result.metrics


def test_changed_optimizer_settings_outlast_the_checkpoints(fit, tmp_path):
    import torch

    def mutated(config):
        rate, decay = (0.001, 0.1) if actorrt.context().generation else (0.01, 0.0)
        schedule = {"lr_scheduler_type": "constant"}
        fit({**config, "arguments": {"learning_rate": rate, "weight_decay": decay, **schedule}})

    result = on_two_ranks(mutated, output_dir=str(tmp_path), faults={"6": "SIGTERM"}, marks=str(tmp_path))
    groups = torch.load(result.checkpoint / "optimizer.pt")["param_groups"]
    assert column(groups, "lr") == pytest.approx([0.001] * 2) and column(groups, "weight_decay") == [0.1, 0]


def test_a_stopped_trial_keeps_the_files_of_other_callbacks(fit, tmp_path):
    [trial] = actorrt.block(tune.run(fit, {"output_dir": str(tmp_path)}, stop={"training_iteration": 1}))
    assert len(trial.history) == 1 and os.listdir(tmp_path) == ["note"]


def test_a_crash_keeps_the_files_of_other_callbacks(fit, tmp_path):
    config = {"output_dir": str(tmp_path / "out"), "faults": {"20": "SIGKILL"}, "marks": str(tmp_path)}
    [trial] = actorrt.block(tune.run(fit, config, name="crash"))
    assert trial.error and (trial.path / "output-0/note").read_text() == "8 16 "
    (half_saved := trial.path / "output-0/checkpoint-20").mkdir()
    actorrt.block(tune.run(fit, config, name="crash", retry_errored=True))
    assert (tmp_path / "out/note").read_text().split() == ["8", "16", "24", "32", "32"]
    assert not half_saved.exists()


def test_evaluations_and_saves_on_different_steps(run):
    arguments = {"eval_strategy": "steps", "eval_steps": 4, "save_strategy": "steps", "save_steps": 6}
    history = run(arguments={**arguments, "save_total_limit": 1, "metric_for_best_model": "loss"}).history
    assert column(history, "step") == [4, 6, 8, 12, 16]
    assert ["eval_loss" in row for row in history] == [True, False, True, True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"use_cpu": False}, "pass use_cpu=True"), ({"load_best_model_at_end": True}, "best_checkpoint")],
)
def test_settings_that_cannot_work_are_refused(run, arguments, message):
    with pytest.raises(train.TrainError, match=message):
        run(arguments=arguments)


def test_trials_of_one_process_may_share_an_output_dir(fit, output_dir):
    space = {"output_dir": str(output_dir), "arguments": {"learning_rate": tune.grid_search([0.01, 0.02])}}
    first, second = actorrt.block(tune.run(fit, space))
    assert column(first.history, "step") == column(second.history, "step") == [8, 16, 24, 32]
    assert weights(first) != weights(second)


def test_alone_the_trainer_keeps_its_checkpoints(fit, tmp_path):
    fit({"output_dir": str(tmp_path), "arguments": {"num_train_epochs": 2}})
    assert sorted(os.listdir(tmp_path)) == ["checkpoint-16", "checkpoint-8", "note"]


def test_example(run_example):
    assert run_example("huggingface_trainer.py")[0] > 0.8
