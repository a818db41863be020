"""The manual's blocks that need a framework."""

from pathlib import Path

import pytest

from actorrt import train
from actorrt._util.home_folder import home_dir
from tests.docs.pages import ROOT, run_page

pytestmark = [pytest.mark.engines, pytest.mark.timeout(300)]

FRAMEWORKS = ROOT / "docs" / "guides" / "frameworks.md"


@pytest.mark.parametrize(("needs", "epochs"), [("lightning", 2), ("transformers", 3)])
def test_a_trainer_reports_each_epoch(needs, epochs, tmp_path):
    run_page(FRAMEWORKS, tmp_path, needs, timeout=280)
    [run] = Path(home_dir(), "runs").iterdir()
    assert len(train.load(run).history) == epochs


def test_tensorflows_workers_meet(tmp_path):
    assert "{'chief': [2], 'worker': [2]}" in run_page(FRAMEWORKS, tmp_path, "tensorflow", timeout=280)


def test_both_trackers_get_the_sweep(tmp_path):
    import mlflow

    run_page(ROOT / "docs" / "guides" / "tracking.md", tmp_path, "mlflow", timeout=280)
    client = mlflow.MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    assert len(client.search_runs([client.get_experiment_by_name("first").experiment_id])) == 4
    assert len([*Path(home_dir(), "runs", "first", "tensorboard").iterdir()]) == 4
