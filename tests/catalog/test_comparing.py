"""`actorrt compare`."""

import json
import re
import subprocess
import sys
from pathlib import Path

from actorrt import tune
from tests.support import command, listed_runs

STORED = Path(__file__).parents[1] / "fixtures" / "version-1"
SCRIPT = """
import sys
import actorrt
from actorrt import tune

def fit(config, rows):
    return {{"loss": config["lr"] * {scale}}}

space = {{"lr": tune.grid_search([{lr}]), "same": 3, "ids": [*range(200), {scale}]}}
options = dict(name=sys.argv[1], storage=sys.argv[2], data={{"rows": [{lr}]}}, progress=False)
actorrt.block(tune.run(fit, space, metric="loss", mode="min", seed=0, **options))
"""


def rows_of(text):
    return {row[0]: row[1:] for row in (re.split(r"  +", line.strip()) for line in text.splitlines())}


def test_what_differs_is_shown_beside_the_results(tmp_path):
    script, storage = tmp_path / "project" / "fit.py", tmp_path / "runs"
    script.parent.mkdir()
    for name, lr, scale in (("a", 0.5, 1), ("b", 0.25, 3)):
        script.write_text(SCRIPT.format(lr=lr, scale=scale))
        subprocess.run([sys.executable, script, name, storage], check=True, cwd=script.parent)
    description = json.loads((path := storage / "b/source/1.json").read_text())
    installed, description["libraries"]["click"] = description["libraries"]["click"], "0.1"
    path.write_text(json.dumps(description))

    def compare(*words):
        return command("compare", "--storage", storage, *words)

    shown = compare("a", "b", "--diff").stdout
    rows = rows_of(shown)
    assert rows["loss"] == ["0.5", "0.75"] and rows["best trial's lr"] == ["0.5", "0.25"]
    assert rows["lr"] == ["grid_search([0.5])", "grid_search([0.25])"]
    assert [cell[:5] for cell in rows["ids"]] == ["#1 [0", "#2 [0"]
    assert rows["fit.py"] == rows["data['rows']"] == ["#1", "#2"] and rows["click"] == [installed, "0.1"]
    assert not {"same", "msgpack", "(seed)", "the space's 'lr'"} & rows.keys()
    assert '\n+    return {"loss": config["lr"] * 3}\n' in shown
    assert "No difference in: config, other inputs, code, libraries." in compare("a", "a").stdout

    data = json.loads(compare("a", "b", STORED / "sweep-finished", "--json").stdout)
    assert data["libraries"] == {"click": [installed, "0.1", None]}
    assert [run["metrics"]["loss"] for run in data["runs"][:2]] == [0.5, 0.75]

    (storage / "b/source/1.zip").write_text("cut short")
    assert "is damaged" in compare("a", "b").stderr
    assert "at least two" in compare("a").stderr and "no run named 'c'" in compare("a", "c").stderr


def test_runs_of_every_kind_are_compared_and_what_they_lack_is_not_called_equal():
    runs = sorted(STORED.glob("*-finished"))
    shown, listed = command("compare", *runs).stdout, listed_runs("--storage", STORED)
    assert rows_of(shown)["kind"] == [listed[run.name]["kind"] for run in runs] and len(runs) == 5
    assert shown.count("has no record of its code and libraries") == len(runs)
    assert "No difference" not in shown


async def test_sweeps_with_several_objectives_are_compared_by_their_fronts(shared_cluster):
    def fit(config):
        return {"size": config["x"], "score": config["x"] * 10}

    goal = {"metric": ["size", "score"], "mode": ["min", "max"], "progress": False}
    runs = [(await tune.run(fit, {"x": tune.grid_search(xs)}, **goal)).path for xs in ([1, 2], [3])]
    rows = rows_of(command("compare", *runs).stdout)
    assert rows["Pareto front"] == ["2 trial(s)", "1 trial(s)"]
    assert (rows["min size on the front"], rows["max score on the front"]) == (["1", "3"], ["20", "30"])
