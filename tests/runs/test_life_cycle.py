"""Every kind of run ends, saves and resumes in the same way."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import textwrap
from functools import partial

import pytest

import actorrt
from actorrt import train, tune
from actorrt.jobs import Application, Container, Role
from tests.support import command, descendants, listed_runs, start_script, wait_until

# Each start leaves a file that says how many saves it restored. It saves only when it is warned.
WORK = """
    import os, pathlib, sys, time
    import actorrt
    from actorrt import train, tune

    RANKS = {"num_workers": 2, "num_cpus": 0.5}

    def work(*_):
        saved, context = actorrt.get_checkpoint(), actorrt.context()
        saves = int((saved / "saves").read_text()) if saved else 0
        if not context.rank:
            pathlib.Path(f"started-{time.time_ns()}-{saves}").touch()
        while not context.preempting:
            if os.path.exists("fail"):
                raise ValueError("boom")
            if os.path.exists("finish"):
                return
            time.sleep(0.01)
        time.sleep(float(os.environ.get("SAVING_S", 0.1)))
        (folder := actorrt.new_checkpoint()).joinpath("saves").write_text(str(saves + 1))
        actorrt.report({"saves": saves + 1}, checkpoint=folder)
"""
CALLS = {
    "sweep": 'tune.run(work, {}, name="r", retry_errored=True)',
    "training": 'train.run(work, **RANKS, name="r")',
    "roles": 'train.run_roles(work, None, {"worker": 2})',
}
LAUNCHED = "import signal; signal.signal(signal.SIGTERM, lambda *_: None); work()"
MAPPED = """
def item(_):
    pathlib.Path(f"started-{time.time_ns()}-0").touch()
    while not os.path.exists("finish"):
        if os.path.exists("fail"):
            raise ValueError("boom")
        time.sleep(0.01)

list(actorrt.map(item, [0], name="r"))
"""
REPLICA = """
    trap 'sleep 0.1; echo >> saves; exit' TERM
    touch saves started-$(date +%s%N)-$(cat saves | wc -l)
    until [ -e finish ]; do [ -e fail ] && echo boom >&2 && exit 1; sleep 0.01; done
"""
CONTROLLERS = {
    "sweep": "SweepController",
    "training": "TrainController",
    "roles": "RolesController",
    "launch": "LaunchControlle",  # Linux keeps fifteen characters of a name.
    "job": "JobController",
    "map": "item",  # It has no controller, so its worker is killed.
}
WAIT_CODES = {"finished": 0, "failed": 1, "cancelled": 3, "interrupted": 4}


def program(last_line):
    return f"{textwrap.dedent(WORK)}\n{last_line}\n"


def starts(folder):
    """How many saves each start restored."""
    return [int(path.name.rpartition("-")[2]) for path in sorted(folder.glob("started-*"))]


def wait_for_start(folder, count=1):
    """Also wait until a sweep has heard of it. Before that, it would end the trial as one that is queued."""
    wait_until(lambda: len(starts(folder)) >= count)
    run = next(iter(listed_runs().values()))
    if run["kind"] == "sweep":
        wait_until(lambda: listed_runs()[run["name"]]["trials"]["RUNNING"])


@contextlib.contextmanager
def calling(folder, words):
    with (folder / "output").open("w") as log:
        caller = subprocess.Popen([sys.executable, *words], cwd=folder, stdout=log, stderr=log)
    try:
        yield caller
    finally:
        caller.kill()
        caller.wait()
        print((folder / "output").read_text())


def words_of(kind, folder, address):
    if kind == "job":
        role = Role("replica").runs("sh", "-c", REPLICA).on(Container("."))
        (folder / "app.json").write_text(Application("app").of(role).to_json())
        return ["-m", "actorrt", "submit", "app.json", "--address", address]
    last_line = {"launch": LAUNCHED, "map": MAPPED}.get(kind) or f"actorrt.block({CALLS[kind]})"
    (folder / "work.py").write_text(program(last_line))
    flags = "--rdzv-backend actorrt --rdzv-id job --max-restarts 1 --run-name r"
    return ["-m", "actorrt", "launch", *flags.split(), "work.py"] if kind == "launch" else ["work.py"]


@pytest.mark.parametrize("kind", CONTROLLERS)
async def test_the_life_cycle(actorrt_cluster, tmp_path, kind):
    own, busy = [await actorrt_cluster.add_node(num_cpus=count) for count in (0, 2)]
    words, can_resume = words_of(kind, tmp_path, actorrt_cluster.address), kind not in ("roles", "job")

    def latest():
        return next(iter(listed_runs().values()))

    def started(count):
        wait_for_start(tmp_path, count)
        assert (latest()["kind"], latest()["state"], latest()["reason"]) == (kind, "running", None)

    def saves():
        if kind == "job":
            return len((tmp_path / "saves").read_text())
        run = tune.load(latest()["path"])[0] if kind == "sweep" else train.load(latest()["path"])
        return int((run.checkpoint / "saves").read_text())

    def assert_ended(state, reason):
        waited, run = command("wait", latest()["name"]), latest()
        assert (run["kind"], run["state"], waited.exit_code) == (kind, state, WAIT_CODES[state])
        assert reason in run["reason"] and run["reason"] in waited.stdout

    with calling(tmp_path, words) as caller:
        started(1)
        if kind == "map":  # A task has nothing to save, and runs again on another node.
            await actorrt_cluster.add_node(num_cpus=1)
            command("drain", busy.id, "--grace", 0)
        else:  # A launch's controller stays where it is, so its agent's node is the one to drain.
            command("drain", (await agents_node()) if kind == "launch" else own.id, "--grace", 3600)
        started(2)
        os.kill(*descendants(name=CONTROLLERS[kind]), signal.SIGKILL)
        started(3)
        assert starts(tmp_path) == ([0, 0, 0] if kind == "map" else [0, 1, 1])
        assert "cancelled" in command("cancel", latest()["name"]).stdout
        assert kind == "map" or saves() == 2
        assert_ended("cancelled", "It was cancelled.")
        assert caller.wait(30) == 1

    with calling(tmp_path, words) as caller:
        started(4)
        caller.terminate()
        assert_ended(
            "interrupted", "Its agents have all left." if kind == "launch" else "Its caller got SIGTERM."
        )
        assert caller.wait(30) == {"launch": 1, "job": 128 + signal.SIGTERM}.get(kind, -signal.SIGTERM)
        assert kind == "map" or saves() == (1 if kind == "roles" else 3)
        assert "Traceback" not in (tmp_path / "output").read_text()

    (tmp_path / "fail").touch()
    with calling(tmp_path, words) as caller:
        assert caller.wait(30) == (kind != "sweep")  # A sweep returns its trials' errors.
    assert_ended(
        "failed", {"sweep": "Every trial failed.", "map": "Item 0 raised"}.get(kind, "That was failure")
    )
    assert "boom" in (tmp_path / "output").read_text()

    (tmp_path / "fail").rename(tmp_path / "finish")
    with calling(tmp_path, words) as caller:
        assert caller.wait(30) == 0
    assert_ended(
        "finished",
        {"sweep": "All its trials have ended.", "map": "All its items have ended."}.get(
            kind, "Its ranks have finished."
        ),
    )
    assert starts(tmp_path)[-1] == (0 if kind in ("roles", "map") else 3)
    assert len(listed_runs()) == (1 if can_resume else 4)


async def agents_node():
    async with actorrt.init():
        return [node.id for node in await actorrt.nodes() if node.alive][-1]


STEPS = """
class Steps(tune.Trainable):
    def step(self):
        if not self.iteration and not actorrt.get_checkpoint():
            pathlib.Path(f"started-{time.time_ns()}-0").touch()
        time.sleep(0.01)
        return 0

    def save_checkpoint(self, folder):
        (folder / "saves").write_text("1")

    def load_checkpoint(self, folder):
        pass
"""
SIGNALLED = {  # On one CPU, so that the other trials are queued.
    "function": 'tune.run(work, {}, num_samples=4, name="r")',
    "class": 'tune.run(Steps, {}, num_samples=4, name="r")',
    "distributed": 'tune.run(train.distributed(work, **RANKS), {}, num_samples=4, name="r")',
    "training": CALLS["training"],
}


def terminate(caller, whom):
    for pid in [caller.pid, *(descendants(caller.pid) if whom == "every process" else [])]:
        with contextlib.suppress(ProcessLookupError):  # It has ended with one that was signalled before.
            os.kill(pid, signal.SIGTERM)


@pytest.mark.parametrize(
    ("what", "whom"),
    [
        *((what, "every process") for what in SIGNALLED),
        ("class", "the caller"),
        ("distributed", "the caller"),
    ],
)
def test_what_is_saved_after_sigterm_is_committed(tmp_path, what, whom):
    main = f"async def main():\n    async with actorrt.init(num_cpus=1):\n        await {SIGNALLED[what]}"
    source = program(f"{STEPS}\n{main}\nactorrt.block(main())")
    saving_s = "1.5" if whom == "every process" else "0.1"  # Longer than a worker with no grace period gets.
    with start_script(tmp_path, source, env={"SAVING_S": saving_s}) as caller:
        wait_for_start(tmp_path)
        terminate(caller, whom)
        _, errors = caller.communicate(timeout=20)
    assert caller.returncode == -signal.SIGTERM and "Traceback" not in errors
    run = listed_runs()["r"]
    assert (run["state"], run["reason"]) == ("interrupted", "Its caller got SIGTERM.")
    saver, *queued = [train.load(run["path"])] if what == "training" else tune.load(run["path"])
    assert (saver.checkpoint / "saves").read_text() == "1" and starts(tmp_path) == [0]
    if what != "training":
        assert queued and {trial.status for trial in (saver, *queued)} == {"PENDING"}


async def test_a_trial_on_another_node_saves_when_every_process_gets_sigterm(actorrt_cluster, tmp_path):
    nodes = [await actorrt_cluster.add_node(num_cpus=count) for count in (0, 1)]
    with start_script(
        tmp_path, program(f"actorrt.block({CALLS['sweep']})"), env={"SAVING_S": "1.5"}
    ) as caller:
        wait_for_start(tmp_path)
        for node in nodes:
            terminate(node, "every process")
        caller.terminate()
        caller.communicate(timeout=20)
    [trial] = tune.load(listed_runs()["r"]["path"])
    assert trial.checkpoint and (trial.checkpoint / "saves").read_text() == "1"


@pytest.mark.parametrize("whom", ["the caller", "every process"])
def test_sigterm_ends_the_commands_of_a_sweep_at_once_and_fails_none(tmp_path, whom):
    script = "echo loss=1; touch started-0-0; sleep 600 & wait"
    (tmp_path / "work.sh").write_text(script)
    (tmp_path / "sweep.yaml").write_text(
        "{command: sh work.sh, space: {x: 1}, num_samples: 3, max_concurrent: 1}"
    )
    with calling(tmp_path, ["-m", "actorrt", "tune", "sweep.yaml", "--name", "r"]) as caller:
        wait_for_start(tmp_path)
        terminate(caller, whom)
        assert caller.wait(20) == -signal.SIGTERM
    run = listed_runs()["r"]
    assert (run["state"], {trial.status for trial in tune.load(run["path"])}) == ("interrupted", {"PENDING"})
    assert "To resume: actorrt tune sweep.yaml --name r" in (tmp_path / "output").read_text()


@pytest.mark.parametrize("call", ["tune.run(talk, {}, num_samples=3)", "train.run(talk, num_workers=1)"])
def test_a_run_goes_on_when_the_reader_of_its_output_has_left(tmp_path, call):
    source = f"""
        import os, sys, time, actorrt
        from actorrt import train, tune

        def talk(config):
            while not os.path.exists("unread"):
                time.sleep(0.01)
            for step in range(200):
                print("x" * 500, file=sys.stderr if step % 2 else sys.stdout, flush=True)
                actorrt.report(step)

        actorrt.block({call})
    """
    with start_script(tmp_path, source, stderr=subprocess.STDOUT) as caller:  # As under `2>&1 | head -1`.
        caller.stdout.readline()
        caller.stdout.close()
        (tmp_path / "unread").touch()
    [run] = listed_runs().values()
    assert (caller.returncode, run["state"]) == (0, "finished")
    assert run["reports"] == 600 if "tune" in call else run["iterations"] == 200


def test_commands_exit_with_their_runs_outcome_when_nobody_reads_their_output(tmp_path):
    sweep = {
        "command": "echo loss=1",
        "space": {"x": 1},
        "pattern": "loss=(.)",
        "metric": "loss",
        "mode": "min",
    }
    (tmp_path / "sweep.json").write_text(json.dumps(sweep))
    for words in (["tune", tmp_path / "sweep.json", "--name", "r"], ["wait", "r"]):
        piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen([sys.executable, "-m", "actorrt", *words], **piped) as process:
            process.stdout.close()
        assert process.returncode == 0, words


async def test_a_sweep_and_a_training_run_call_callbacks_alike_through_restarts(shared_cluster):
    class Recorder(list):
        def on_trial_start(self, trial):
            self.append("start")

        def on_trial_result(self, trial, result):
            self.append(result["value"])

        def on_trial_end(self, trial):
            self.append("end")

    def fit(config):
        generation = actorrt.context().generation
        assert (actorrt.get_checkpoint() is None) == (generation == 0)
        actorrt.report(generation, checkpoint=actorrt.new_checkpoint(), wait=True)
        assert generation == 2

    await tune.run(fit, {}, max_failures=2, callbacks=[in_sweep := Recorder()])
    await train.run(fit, num_workers=1, max_failures=2, callbacks=[in_training := Recorder()])
    assert in_sweep == in_training == ["start", 0, "start", 1, "start", 2, "end"]


async def test_failures_that_differ_in_a_temporary_path_have_one_cause(shared_cluster, capsys):
    def fit(config):
        actorrt.report(1)
        os.stat(tempfile.mktemp(suffix=".pt"))

    results = await tune.run(fit, {}, num_samples=65)
    [cause] = json.loads(command("show", "--json", results.path).stdout)["errors"]
    assert len(cause["where"]) == len({str(error) for error in results.errors}) == 65
    assert capsys.readouterr().err.count("FileNotFoundError") == 1


async def test_a_run_that_can_never_be_placed_has_failed(shared_cluster):
    for run in (partial(tune.run, space={}), partial(train.run, num_workers=1)):
        with pytest.raises(actorrt.Unschedulable):
            await run(lambda config: 0, num_gpus=999)
    assert [(it["state"], "999" in it["reason"]) for it in listed_runs().values()] == [("failed", True)] * 2
