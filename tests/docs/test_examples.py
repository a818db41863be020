"""The programs in examples/ that need no engine."""

import json
import re
import shutil

import pytest
import yaml

from actorrt import tune
from tests.docs.pages import ROOT
from tests.kernels import running_kernel
from tests.support import run_script

pytestmark = pytest.mark.examples


def run_example(folder, name, *arguments):
    return run_script(folder, (ROOT / "examples" / name).read_text(), *arguments)


def figure(name, output):
    return float(re.search(name + r": ([\d.]+)", output)[1])


def test_the_rollouts_learn_through_their_crashes(tmp_path):
    printed = run_example(tmp_path, "rollouts.py").stdout
    steps = [int(count) for count in re.findall(r"stands for (\d+)", printed)]
    assert steps[0] < 30 and steps[-1] > 180
    assert printed.count("Lost a batch to signal 9. Restarting: True") == 2


def test_the_groups_learn_although_members_of_both_are_killed(tmp_path):
    printed = run_example(tmp_path, "learner_groups.py").stdout
    distances = [float(it) for it in re.findall(r"ends (\S+) from", printed)]
    assert distances[0] > 1 and max(distances[-3:]) < 0.25  # Starting afresh after the kill would show.
    assert re.findall(r"(\d+): lost rank (\d) to signal 9", printed) == [("8", "2"), ("16", "1")]


def test_the_gpt_example_ends_as_one_process_does(tmp_path):
    done = run_example(tmp_path, "gpt_replicas.py", "--steps", "8")
    together, alone = map(float, re.findall(r"^Loss .*: +(\S+)", done.stdout, re.MULTILINE))
    assert "killed by SIGKILL" in done.stdout + done.stderr
    assert together == pytest.approx(alone, abs=1e-4) and together < 4.6


def test_the_pbt_example(tmp_path):
    output = run_example(tmp_path, "pbt_torch.py").stdout
    assert "took the weights of" in output and figure("Test accuracy", output) > 0.9


def test_the_optuna_example(tmp_path):
    output = run_example(tmp_path, "optuna_search.py").stdout
    assert figure("Best", output) > figure("First point", output) and figure("Test accuracy", output) > 0.97


def test_the_hydra_example_prunes_and_finds_a_good_network(tmp_path):
    shutil.copy(ROOT / "examples/hydra_sweep/config.yaml", tmp_path)
    overrides = ["hydra.sweep.dir=out", "hydra.sweeper.storage=.", "hydra.sweeper.study_name=digits"]
    run_example(tmp_path, "hydra_sweep/app.py", "--multirun", *overrides)
    epochs = [len(trial.history) for trial in tune.load(tmp_path / "digits")]
    assert (len(epochs), min(epochs), max(epochs)) == (20, 1, 9)
    assert yaml.safe_load((tmp_path / "out/optimization_results.yaml").read_text())["best_value"] > 0.9


def test_the_notebook_runs_in_a_kernel(tmp_path):
    cells = json.loads((ROOT / "examples/notebook.ipynb").read_text())["cells"]
    messages = []
    with running_kernel(tmp_path) as (_, kernel):
        for code in ["".join(cell["source"]) for cell in cells if cell["cell_type"] == "code"]:
            reply = kernel.execute_interactive(code, timeout=60, output_hook=messages.append)["content"]
            assert reply["status"] == "ok", reply
    shown = [message["content"].get("data", {}) for message in messages]
    printed = "".join(message["content"].get("text", "") for message in messages)
    assert any("20/20 trials done" in output.get("text/html", "") for output in shown)
    assert any("image/png" in output for output in shown)
    assert figure("Validation accuracy", printed) > 0.9
