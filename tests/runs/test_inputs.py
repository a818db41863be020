"""A resumed run answers only the call that it was made for, and an unchanged program always resumes."""

import json
import os
import shutil
import subprocess
import sys
from functools import partial

import pytest

import actorrt
from actorrt import train, tune
from actorrt.gang.program import collect_sources
from actorrt.runs.inputs import fingerprinting
from tests.support import run_script

SCRIPT = '''
import argparse, asyncio, dataclasses, enum, functools, json, logging, os, pathlib, random, re, sys, time
import numpy as np
from actorrt import tune
import helpers
from helpers import SHIFT

STARTED = time.time()
ROOT = pathlib.Path(__file__).parent
SCALE = 2
WORKERS = 1 * os.cpu_count()
OUT = f"out-{STARTED}"
SIZES = {"model": 18, "started": time.time()}
TAGS = {"wide", "deep", "tall", "thin"}
WORD = re.compile(r"\\w+")
log = logging.getLogger("experiment")
parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=1)
args = parser.parse_args()

class Kind(enum.Enum):
    A = 1

@dataclasses.dataclass
class Options:
    """What a model is built from."""
    note: str = "n" * 300
    kind: Kind = Kind.A
    lr: float = 0.1
    folder: str = str(ROOT / "out")

    def rate(self):
        return self.lr

@functools.cache
def weight(tag):
    return len(tag) if tag in {"wide", "deep", "tall"} else 0

def fit(config, table):
    """One trial."""
    import lazy
    log.debug("%s %s %s", time.time() - STARTED, ROOT, WORD)
    model = (WORKERS, OUT, SIZES, time.time())
    total = sum(weight(tag) for tag in TAGS)
    total += args.epochs + int(os.environ.get("BONUS", 0))
    return {"y": config["x"] * SCALE + config["options"].rate() + float(table.sum()) + total
            + helpers.used() + SHIFT + lazy.VALUE}

def unrelated():
    return 1

space = {"x": tune.grid_search([1, 2]), "options": Options()}
try:
    results = asyncio.run(tune.run(fit, space, data={"table": np.arange(5)}, name="s", storage=ROOT / "runs",
                                   progress=False))
    print(json.dumps([trial.last_result["timestamp"] for trial in results]))
except tune.TuneError as error:
    print(json.dumps(str(error)))
'''
FILES = {
    "main.py": SCRIPT,
    "helpers.py": "SHIFT = 3\n\ndef used():\n    return 4\n\ndef unused():\n    return 5\n",
    "lazy.py": "VALUE = 6\n",
}


def run_project(folder, *arguments, edits=(), **env):
    folder.mkdir(exist_ok=True)
    for name, text in FILES.items():
        for old, new in edits:
            text = text.replace(old, new)
        (folder / name).write_text(text)
    assert all(any(old in text for text in FILES.values()) for old, _ in edits)
    env = {**os.environ, "PYTHONDONTWRITEBYTECODE": "1", **env}
    ran = subprocess.run(
        [sys.executable, "main.py", *arguments], cwd=folder, env=env, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stderr
    return json.loads(ran.stdout)


def test_a_program_resumes_unless_what_it_computes_from_has_changed(tmp_path):
    first = run_project(tmp_path / "a", PYTHONHASHSEED="1")
    assert len(first) == 2
    folder = shutil.move(tmp_path / "a", tmp_path / "moved")
    harmless = [
        ("def fit(", "# A comment.\n\n\ndef fit("),
        ("    import lazy\n", "    import lazy  # Late.\n\n"),
        ("One trial.", "Trains one model."),
        ("What a model is built from.", "Options."),
        ("total += args.epochs + int(os.environ.get(\"BONUS\", 0))",
         "total += (\n args.epochs\n + int(os.environ.get('BONUS', 0)))"),
        ("return 1", "return 2"),
        ("return 5", "return 50"),
        ("SHIFT = 3\n", "# Moved down.\n\nSHIFT = 3\n"),
    ]  # fmt: skip
    assert run_project(folder, edits=harmless, PYTHONHASHSEED="2") == first

    edits = [
        ("SCALE = 2", "SCALE = 3"),
        ("lr: float = 0.1", "lr: float = 0.5"),
        ("np.arange(5)", "np.arange(1, 6)"),
        ("return 4", "return 40"),
        ("VALUE = 6", "VALUE = 7"),
        ("else 0", "else 1"),
        ("1 * os.cpu", "2 * os.cpu"),
        ('"model": 18', '"model": 50'),
    ]
    refusal = run_project(folder, "--epochs=2", edits=edits, BONUS="1")
    for named in (
        "the script's SCALE was 2 and is now 3",
        "the space's 'options' has changed",
        "data['table'] has changed",
        "helpers.used has changed",
        "the top level of lazy has changed",
        "the script's weight has changed",
        "the script's args has changed",
        "$BONUS is new",
        "how WORKERS is computed has changed",
        "the script's SIZES has changed",
        'resume="changed"',
        'resume="restart"',
    ):
        assert named in refusal
    assert run_project(folder) == first


class Model:
    def __init__(self, width):
        self.width = width


def measure(config, scale):
    return {"y": config["model"].width * scale}


async def test_accepted_changes_leave_each_trial_its_own_config_and_version(shared_cluster, tmp_path):
    def sweep(width, scale, **more):
        space = {"model": Model(width), "x": tune.uniform(0, width)}
        place = {"name": "s", "storage": tmp_path, "progress": False}
        return tune.run(measure, space, data={"scale": scale}, metric="y", mode="max", **place, **more)

    await sweep(1, 1, searcher=tune.OptunaSearch())
    with pytest.raises(tune.TuneError, match=r"data\['scale'\] was 1 and is now 10"):
        await sweep(1, 10, num_samples=2)
    results = await sweep(2, 10, num_samples=2, resume="changed", searcher=tune.OptunaSearch())
    for seen in (results, await sweep(2, 10, num_samples=2), tune.load(results.path)):
        assert [(trial.last_result["y"], trial.inputs_version) for trial in seen] == [(1, 1), (20, 2)]
        assert isinstance(seen[0].config["model"], str)
    assert results[1].config["model"].width == 2
    assert list(results.dataframe()["inputs_version"]) == [1, 2]


async def test_a_mended_sweep_with_no_result_runs_its_trials_again(shared_cluster, tmp_path):
    def sweep(width):
        space = {"model": tune.grid_search([Model(width)])}
        return tune.run(measure, space, data={"scale": 2}, name="s", storage=tmp_path, progress=False)

    assert len((await sweep(None)).errors) == 1
    [trial] = await sweep(4)
    assert (trial.last_result["y"], trial.config["model"].width) == (8, 4)


async def test_a_restart_keeps_the_old_sweep(shared_cluster, tmp_path, capsys):
    def sweep(values, **more):
        space = {"x": tune.grid_search(values)}
        return tune.run(lambda config: config, space, name="s", storage=tmp_path, progress=False, **more)

    await sweep([1, 2])
    assert [trial.last_result["x"] for trial in await sweep([3], resume="restart")] == [3]
    [old] = tmp_path.glob("s-replaced-*")
    assert old.name in capsys.readouterr().err
    assert [trial.last_result["x"] for trial in tune.load(old)] == [1, 2]


def count(config):
    checkpoint = actorrt.get_checkpoint()
    for step in range(checkpoint.metrics["step"] + 1 if checkpoint else 1, config["to"] + 1):
        if config["lr"] < 0:
            raise ValueError("a negative rate")
        folder = actorrt.new_checkpoint()
        (folder / "state").touch()
        actorrt.report({"step": step, "lr": config["lr"]}, checkpoint=folder)
    if not checkpoint:
        actorrt.report({"step": "evaluated"})


@pytest.mark.filterwarnings("ignore:The training run .* goes on")
async def test_a_finished_training_run_is_relabelled_only_by_training(shared_cluster, tmp_path):
    def call(resume="auto", **config):
        return train.run(count, config, num_workers=1, name="t", storage=tmp_path, resume=resume)

    def stored():
        result = train.load(tmp_path / "t")
        return result.config, result.history, result.error, result.restarts, result.input_changes

    await call(lr=0.1, to=2)
    before = stored()
    with pytest.raises(train.TrainError, match=r"reported nothing.*config\['lr'\] was 0.1 and is now 0.5"):
        await call(lr=0.5, to=2)
    assert stored() == before
    with pytest.raises(train.TrainError, match="a negative rate"):
        await call(lr=-1, to=3)
    assert stored() == before
    assert (await call("changed", lr=0.5, to=2)).config == before[0]
    assert (await call(lr=0.1, to=2)).history == before[1]

    with pytest.warns(UserWarning, match=r"goes on at iteration 3 .*config\['to'\] was 2 and is now 3"):
        result = await call(lr=0.5, to=3)
    assert [row["lr"] for row in result.history] == [0.1, 0.1, 0.5]
    assert [change["iteration"] for change in stored()[-1]] == [3]
    assert [row.get("lr") for row in (await call("restart", lr=0.5, to=1)).history] == [0.5, None]


def test_an_edit_shows_in_a_module_that_only_pydoc_locates(tmp_path):
    source = """
        from pydoc import locate
        import actorrt
        from actorrt import tune
        actorrt.block(tune.run(lambda config: locate("model.size")(), {}, name="r"))
    """
    for size, is_refused in ((1, False), (1, False), (22, True)):
        (tmp_path / "model.py").write_text(f"def size():\n    return {size}\n")
        assert ("inputs have changed" in run_script(tmp_path, source, check=False).stderr) == is_refused


def test_a_fingerprint_stays_when_a_function_of_ours_moves(monkeypatch):
    function = partial(map, actorrt.report)
    sources = collect_sources(())

    def inputs():
        return fingerprinting.take(sources, function, {}, None)

    before = inputs()
    monkeypatch.setattr(actorrt.report, "__module__", "actorrt.moved")
    monkeypatch.setitem(sys.modules, "actorrt.moved", actorrt)
    assert inputs() == before != {}
