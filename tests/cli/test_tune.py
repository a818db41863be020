"""`actorrt tune`, on real commands."""

import json
import os
import shlex
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from actorrt import tune
from tests.support import cli, is_gone, wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "script_sweep"


@pytest.fixture
def write(tmp_path):
    def write(script=None, **keys):
        if script is not None:
            (tmp_path / "train.py").write_text(textwrap.dedent(script))
        keys = {"command": "train.py", "metric": "loss", "mode": "min", "storage": "runs", **keys}
        (tmp_path / "sweep.yaml").write_text(json.dumps(keys))
        return tmp_path / "sweep.yaml"

    return write


@pytest.fixture
def sweep(write, tmp_path):
    def sweep(script=None, *, check=True, **keys):
        done = cli("tune", write(script, name="run", **keys), check=check)
        return tune.load(tmp_path / "runs" / "run"), done

    return sweep


def test_the_example_sweeps_an_unmodified_script(tmp_path):
    done = cli("tune", EXAMPLE / "sweep.yaml", "--storage=.", "--name=run", "--num-samples=6", cwd=tmp_path)
    results = tune.load(tmp_path / "run")
    assert len(results) == 6 and results.errors == []
    assert results.best.last_result["accuracy"] > 0.9
    assert min(len(trial.history) for trial in results) < 27 == len(results.best.history)
    assert f"Best command: train.py --epochs 27 --lr {results.best.config['lr']} " in done.stdout


def test_any_program_gets_its_parameters_as_text(sweep, tmp_path):
    texts = ["$(touch hacked)", "a; touch hacked", "two  words", "*"]
    results, _ = sweep(
        command=["sh", "-c", 'echo "loss=$LOSS got=$1" >&2', "sh", "${text}"],
        space={"text": {"grid_search": texts}, "LOSS": 1e-5},
        pass_as="variables",
        pattern=r"loss=(?P<loss>\S+) got=(?P<got>.*)",
    )
    assert [(t.last_result["loss"], t.last_result["got"]) for t in results] == [(1e-5, it) for it in texts]
    assert not (tmp_path / "hacked").exists()


@pytest.mark.parametrize("command", [["train.py"], [sys.executable, "-O", "train.py"]], ids=["warm", "cold"])
def test_stopping_ends_the_command_and_its_children(sweep, tmp_path, command):
    script = """
        import json, os, signal, subprocess, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("x" * 200_000, open("told", "w"))))
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        for loss in (3, 2, 1):
            print(json.dumps({"loss": loss, "pids": [os.getpid(), child.pid]}))
        time.sleep(600)
    """
    [trial], _ = sweep(script, command=command, space={}, stop={"training_iteration": 2})
    assert (trial.status, [result["loss"] for result in trial.history]) == ("TERMINATED", [3, 2])
    assert (tmp_path / "told").exists() and all(map(is_gone, trial.last_result["pids"]))


def test_a_command_that_ignores_sigterm_is_killed(sweep):
    command = ["sh", "-c", 'trap "" TERM; echo loss $$; exec sleep 600']
    [trial], _ = sweep(command=command, space={}, pattern=r"loss (\d+)", stop={"training_iteration": 1})
    assert trial.status == "TERMINATED" and is_gone(trial.last_result["loss"])


def test_failures_say_what_the_command_did(write):
    script = """
        import os, sys
        if sys.argv[2] != "silent":
            print('{"loss": 1}', end="", flush=True)
        print('{"los": 1}' * (sys.argv[2] == "silent"))
        if sys.argv[2] == "raise":
            raise KeyError("the cause")
        if sys.argv[2] == "die":
            os.kill(os.getpid(), 9)
    """
    path = write(script, space={"how": {"grid_search": ["fine", "raise", "die", "silent"]}}, name="run")
    subprocess.run([sys.executable, "-m", "actorrt", "tune", path], check=True)
    results = tune.load(path.parent / "runs" / "run")
    fine, raised, died, silent = (str(trial.error) for trial in results)
    assert fine == "None"
    assert "KeyError: 'the cause'" in raised and "command_script" not in raised
    assert "SIGKILL" in died and results[2].last_result["loss"] == 1
    assert "printed no line that is a JSON object with 'loss'. It did print: 'los'" in silent


def test_a_sweep_with_no_success_fails_and_can_be_retried(sweep, tmp_path):
    _, done = sweep(command="cat result", space={}, check=False)
    assert done.returncode == 1 and "cat exited with code 1: cat: result" in done.stderr
    assert "\nIts command: cat result" in done.stderr
    (tmp_path / "result").write_text('{"loss": 1}')
    cli("tune", tmp_path / "sweep.yaml", "--retry-errored")
    assert tune.load(tmp_path / "runs" / "run").best.last_result["loss"] == 1


def test_a_warm_script_behaves_as_one_started_by_hand(sweep, tmp_path):
    (tmp_path / "sibling.py").write_text("import sys\nFRESH = sys.argv[2]")
    script = """
        import sys
        warm = "numpy" in sys.modules
        import atexit, json, multiprocessing, pickle, threading, numpy, sibling

        class Note:
            def __del__(self):
                print(self.line)

        def finish():
            threading.main_thread().join()
            log.write("thread ")

        if __name__ == "__main__":
            log = open(f"log{sibling.FRESH}", "w")
            threading.Thread(target=finish).start()
            atexit.register(lambda: log.write(pickle.loads(pickle.dumps(Note)).__name__))
            note = Note()
            note.line = json.dumps({"loss": numpy.random.rand(), "warm": warm, "file": __file__})
    """
    results, _ = sweep(script, space={"n": {"grid_search": [0, 1, 2]}}, max_concurrent=1)
    assert [trial.last_result["warm"] for trial in results] == [False, True, True]
    assert len({trial.last_result["loss"] for trial in results}) == 3
    assert results[2].last_result["file"] == str(tmp_path / "train.py")
    assert [(tmp_path / f"log{n}").read_text() for n in range(3)] == ["thread Note"] * 3


def test_a_module_with_torch_and_worker_processes_runs_warm_and_quietly(sweep, monkeypatch):
    monkeypatch.setenv("PATH", f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}")
    script = """
        import sys
        warm = "torch" in sys.modules
        import torch
        rows = torch.utils.data.DataLoader([1, 2, 3], batch_size=3, num_workers=1)
        print('{"loss": %d, "warm": %d}' % (sum(batch.sum() for batch in rows), warm))
    """
    results, done = sweep(script, command="python -m train", space={}, num_samples=2, max_concurrent=1)
    assert [(trial.last_result["loss"], trial.last_result["warm"]) for trial in results] == [(6, 0), (6, 1)]
    assert "Exception ignored" not in done.stderr


def test_a_stopped_script_still_teaches_its_imports(sweep):
    script = """
        import sys, time
        warm = "numpy" in sys.modules
        import numpy
        print('{"loss": %d}' % warm)
        time.sleep(600)
    """
    results, _ = sweep(script, space={}, num_samples=2, max_concurrent=1, stop={"training_iteration": 1})
    assert [trial.last_result["loss"] for trial in results] == [0, 1]


@pytest.mark.parametrize("setter", ["script", "parameter"])
def test_a_variable_reaches_the_import_that_reads_it(sweep, tmp_path, setter):
    script = """
        import json, os, sys
        print(end=sys.argv[1], file=open("ran", "a"), flush=True)
        if sys.argv[1] == "1" and sys.argv[2] == "script":
            os.environ["NUMPY_MADVISE_HUGEPAGE"] = "1"
        import numpy
        print(json.dumps({"loss": int(numpy._core.multiarray._get_madvise_hugepage())}))
    """
    results, _ = sweep(
        script,
        command=["train.py", "${n}", setter],
        env={"NUMPY_MADVISE_HUGEPAGE": "0" if setter == "script" else "${n}"},
        space={"n": {"grid_search": [0, 1, 0]}},
        max_concurrent=1,
    )
    assert [[result["loss"] for result in trial.history] for trial in results] == [[0], [1], [0]]
    assert (tmp_path / "ran").read_text() == "010"


def test_a_paused_command_is_run_again_and_has_each_iteration_once(sweep):
    results, _ = sweep(
        command=["sh", "-c", "for i in 1 2 3; do echo $0 $i; done", "${x}"],
        pattern=r"(?P<loss>\d) (?P<epoch>\d)",
        space={"x": {"grid_search": [1, 2, 3]}},
        scheduler={"HyperBand": {"max_t": 3}},
        max_concurrent=1,
    )
    assert [[result["epoch"] for result in trial.history] for trial in results] == [[1, 2, 3], [1], [1]]


def test_ctrl_c_prints_the_command_that_resumes(write, tmp_path):
    script = """
        import os, sys, time
        print(os.getpid(), file=open(f"ran{sys.argv[2]}", "a"), flush=True)
        while sys.argv[2] == "1" and not os.path.exists("gate"):
            time.sleep(0.01)
        print('{"loss": 1}')
    """
    path = write(script, space={"n": {"grid_search": [0, 1]}}, max_concurrent=1)
    command = [sys.executable, "-m", "actorrt", "tune", path]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            pid = int(wait_until(lambda: (tmp_path / "ran1").exists() and (tmp_path / "ran1").read_text()))
            os.killpg(process.pid, signal.SIGINT)
            stderr = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert process.returncode == 130 and "Traceback" not in stderr and "name=" not in stderr
    wait_until(lambda: is_gone(pid))

    (tmp_path / "gate").touch()
    write(command="train.py --n=${n} ${n}", space={"n": {"grid_search": [0, 1]}})
    again = shlex.split(stderr.partition("To resume: actorrt")[2])
    assert "the command has changed. --resume changed keeps" in cli(*again, check=False).stderr
    cli(*again, "--resume", "changed")
    [run] = (tmp_path / "runs").iterdir()
    assert [trial.status for trial in tune.load(run)] == ["TERMINATED"] * 2
    assert [len((tmp_path / f"ran{n}").read_text().split()) for n in (0, 1)] == [1, 2]


def test_several_objectives_end_with_the_commands_of_the_front(sweep):
    script = """
        import sys
        x = int(sys.argv[1].removeprefix("--x="))
        print('{"size": %d}' % x)
        for epoch in (1, 2):
            print('{"loss": %d}' % (abs(x - 3) - epoch))
    """
    keys = {"metric": ["loss", "size"], "mode": ["min", "min"], "constraints": {"size": [2, None]}}
    results, done = sweep(script, space={"x": {"grid_search": [1, 2, 3, 4]}}, pass_as="equals", **keys)
    assert sorted((it.last_result["loss"], it.last_result["size"]) for it in results.pareto) == [
        (-2, 3),
        (-1, 2),
    ]
    assert "On the front, trial 00002: train.py --x=3\n" in done.stdout
    (results.path.parent / "run").rename(results.path.parent / "feasible")
    _, done = sweep(script, space={"x": 1}, pass_as="equals", check=False, **keys)
    assert done.returncode == 1 and "no trial meets 2.0 <= size" in done.stderr


def test_a_wrong_file_is_one_line_and_check_runs_nothing(write, tmp_path):
    done = cli("tune", write("", space={}, metrik="loss"), check=False)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "Did you mean 'metric'?" in done.stderr
    assert (
        "space.x: uniform(0.0, 1.0)" in cli("tune", "--check", write(space={"x": {"uniform": [0, 1]}})).stdout
    )
    assert not (tmp_path / "runs").exists()


def test_a_sweep_that_stops_early_gives_the_command_to_go_on(tmp_path):
    (tmp_path / "s.yaml").write_text("command: 'false'\nspace: {x: {uniform: [0, 1]}}\nfail_fast: true\n")
    stopped = cli("tune", "s.yaml", "--name", "n", cwd=tmp_path, check=False)
    assert stopped.stderr.endswith("To go on after a fix: actorrt tune s.yaml --name n --retry-errored\n")
    assert stopped.stderr.count("exited with code 1") == 1 and "name=" not in stopped.stderr


@pytest.mark.parametrize("command", [["train.py"], ["sh", "run.sh"]], ids=["warm", "wrapped"])
def test_each_trial_of_a_hydra_app_has_its_own_output_folder(sweep, tmp_path, command):
    script = """
        import json, pathlib, hydra
        from hydra.core.hydra_config import HydraConfig

        @hydra.main(version_base=None, config_path=".", config_name="config")
        def main(config):
            pathlib.Path(HydraConfig.get().runtime.output_dir, "model").write_text(str(config.x))
            print(json.dumps({"loss": config.x}))

        main()
    """
    (tmp_path / "config.yaml").write_text("x: 0")
    (tmp_path / "run.sh").write_text(f'{sys.executable} train.py "$@"')
    results, done = sweep(
        script, command=command, space={"x": {"grid_search": [1, 2]}}, pass_as="assignments"
    )
    assert [(trial.path / "hydra-0" / "model").read_text() for trial in results] == ["1", "2"]
    assert not (tmp_path / "outputs").exists() and "hydra.run.dir" not in done.stdout


def test_pasting_the_best_command_leaves_the_trials_files_alone(sweep, tmp_path):
    script = 'echo $$ > "$0/model"; echo $$ > "model-$ID"; echo "loss=1"'
    command, env = ["sh", "-c", script, "${trial_dir}"], {"ID": "${trial_id}"}
    [trial], done = sweep(command=command, env=env, space={}, pattern=r"loss=(\d)")
    files = [trial.path / "model", tmp_path / f"model-{trial.id}"]
    before = [file.read_text() for file in files]
    subprocess.run(done.stdout.rpartition("Best command: ")[2], shell=True, check=True, cwd=tmp_path)
    assert [file.read_text() for file in files] == before
    assert (tmp_path / "runs/run/rerun/model").read_text() == (tmp_path / "model-99999").read_text()
