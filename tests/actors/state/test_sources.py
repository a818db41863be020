"""A run computes with the source that it began with."""

import json
import subprocess
import zipfile

import cloudpickle
import pytest

from tests.actors.state.programs import write_modules
from tests.support import cli, run_script

SWEEP = """
    import inspect, os, pathlib, shutil, traceback
    import actorrt, model
    from actorrt import block, tune

    def switch_branch():
        pathlib.Path("model.py").unlink()
        pathlib.Path("model").mkdir()
        pathlib.Path("model/__init__.py").write_text("VERSION = 'new'\\ndef fail(): return 1 / 0")
        pathlib.Path("lazy.py").write_text("this is not Python")
        shutil.rmtree("parts")

    def fit(config):
        import lazy, parts.head
        try:
            model.fail()
        except Exception as error:
            line = traceback.extract_tb(error.__traceback__)[-1].line
        beside = pathlib.Path(model.__file__).with_name("beside.txt").read_text()
        if config["n"] == 0:
            switch_branch()
        return {"seen": [model.VERSION, lazy.VERSION, parts.head.VERSION, line.strip(), beside]}

    space = {"n": tune.grid_search([0, 1])}
    results = block(tune.run(fit, space, max_concurrent=1, fail_fast=True, name="run", storage="runs"))
    print(*{str(trial.last_result["seen"]) for trial in results})
    [again] = block(tune.run(lambda config: {"seen": model.VERSION}, {}, fail_fast=True))
    print(again.last_result["seen"])
"""


def git(folder, *words):
    command = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", *words]
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def test_a_switch_of_branch_reaches_the_next_run_and_not_this_one(tmp_path):
    old = "VERSION = 'old'\ndef fail():\n    raise KeyError  # The old line."
    write_modules(tmp_path, model=old, lazy=old, unrelated="", **{"parts/head": old})
    (tmp_path / "beside.txt").write_text("beside")
    git(tmp_path, "init"), git(tmp_path, "commit", "--allow-empty", "-m", "Begin")
    seen = ["old", "old", "old", "raise KeyError  # The old line.", "beside"]
    assert run_script(tmp_path, SWEEP).stdout.splitlines() == [str(seen), "new"]

    with zipfile.ZipFile(tmp_path / "runs/run/source/1.zip") as kept:
        files = {name.removeprefix(f"{tmp_path}/"[1:]): kept.read(name) for name in kept.namelist()}
    assert files["model.py"] == files["parts/head.py"] == old.encode()
    assert "script.py" in files and "unrelated.py" not in files
    description = json.loads((tmp_path / "runs/run/source/1.json").read_text())
    assert description["git_commit"] == git(tmp_path, "rev-parse", "HEAD")
    assert description["libraries"]["cloudpickle"] == cloudpickle.__version__


def test_a_module_that_the_run_did_not_keep_is_refused_once_it_is_edited(tmp_path):
    script = """
        import builtins, pathlib, actorrt
        from actorrt import tune

        def fit(config):
            name = "sur" + "prise"
            version = getattr(builtins, "__imp" + "ort__")(name).VERSION
            pathlib.Path(f"{name}.py").write_text("VERSION = 22")
            return version

        first, second = actorrt.block(tune.run(fit, {}, num_samples=2, max_concurrent=1))
        print(first.last_result["value"], second.error)
    """
    write_modules(tmp_path, surprise="VERSION = 1")
    assert run_script(tmp_path, script).stdout.startswith(
        f"1 {tmp_path}/surprise.py has changed since this run"
    )


def test_a_restarted_actor_and_what_a_trial_spawns_keep_their_code(tmp_path):
    script = """
        import os, pathlib, contextlib, actorrt, model
        from actorrt import block, tune

        def edit(version):
            path = pathlib.Path("model.py")
            path.write_text(f"{path.read_text()}\\nVERSION = {version}")

        block(actorrt.init())
        actor = block(actorrt.options(max_restarts=1).spawn(model.Model))
        edit(2)
        with contextlib.suppress(actorrt.ActorDied):
            block(actor.die())
        print(block(actor.version()), block(block(actorrt.spawn(model.Model)).version()))

        def fit(config):
            edit(3)
            return block(block(actorrt.spawn(model.Model)).version())

        print(block(tune.run(fit, {}, fail_fast=True))[0].last_result["value"])
    """
    model = """
        import os
        VERSION = 1
        class Model:
            def version(self):
                return VERSION
            def die(self):
                os._exit(1)
    """
    write_modules(tmp_path, model=model)
    assert run_script(tmp_path, script).stdout == "1 2\n2\n"


EDITS_ITSELF = """
    import os, pathlib, helper
    print("loss", helper.LOSS, flush=True)
    for name in ("train.py", "helper.py"):
        pathlib.Path(name).write_text("LOSS = 9; print('loss 9')")
    raise SystemExit(os.environ.get("TORCHELASTIC_RESTART_COUNT") == "0")
"""


@pytest.fixture
def project(tmp_path):
    write_modules(tmp_path, train=EDITS_ITSELF, helper="LOSS = 1")
    return tmp_path


def sweep(folder, command):
    settings = {"command": command, "space": {"x": {"grid_search": [1, 2]}}, "max_concurrent": 1}
    (folder / "sweep.yaml").write_text(json.dumps({**settings, "pattern": r"loss (?P<loss>\d)"}))
    return cli("tune", "sweep.yaml", cwd=folder)


def test_a_swept_script_and_its_modules(project):
    assert [line[-6:] for line in sweep(project, "train.py").stdout.splitlines()] == ["loss 1"] * 2


def test_a_launched_script_after_a_restart(project):
    assert cli("launch", "--max-restarts", 1, "train.py", cwd=project).stdout == "loss 1\nloss 1\n"


def test_a_command_that_is_no_python_script_is_refused_after_an_edit(project):
    (project / "run.sh").write_text("echo loss 1; echo 'echo loss 9' > new; mv new run.sh")
    ran = sweep(project, "sh run.sh")
    assert "loss 9" not in ran.stdout and "run.sh has changed since this run began" in ran.stderr
