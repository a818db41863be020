"""Sweeps as a user's script sees them: its own cluster, its output and its signals."""

import contextlib
import os
import pty
import re
import signal

from actorrt import tune
from tests.support import run_script, start_script, wait_until

SHOWN = """
    import os, time
    import actorrt
    from actorrt import tune

    def fit(config):
        print("hello from", config["[b]x"])
        actorrt.report({"[/loss]": config["[b]x"]})
        while not os.path.exists("gate"):
            time.sleep(0.01)
        if config["[b]x"] == 2:
            raise ValueError("[/red] \\x1b[2J")

    space = {"[b]x": tune.grid_search([1, 2, 3]), "tag": tune.choice([":smile:\\x1b[2J"])}
    actorrt.block(tune.run(fit, space, metric="[/loss]", mode="min"))
"""


def test_paths_and_imports_resolve_as_in_the_launching_script(tmp_path):
    project, elsewhere = tmp_path / "project", tmp_path / "elsewhere"
    project.mkdir()
    elsewhere.mkdir()
    (project / "data.csv").write_text("41")
    (project / "sibling.py").write_text("OFFSET = 1")
    source = """
        import os, sys
        import actorrt
        from actorrt import tune

        def fit(config):
            import sibling
            with open(os.path.join(actorrt.context().trial_dir, "note"), "w") as file:
                file.write(os.getcwd())
            return int(open("./data.csv").read()) + sibling.OFFSET

        async def main():
            async with actorrt.init():  # The daemon starts in another folder.
                os.chdir(sys.argv[1])
                await tune.run(fit, {}, name="run", storage="./results", progress=False)

        actorrt.block(main())
    """
    done = run_script(project, source, str(project), cwd=elsewhere)
    [trial] = tune.load(project / "results" / "run")
    assert (trial.error, trial.last_result["value"]) == (None, 42)
    assert (trial.path / "note").read_text() == str(project)
    assert os.listdir(elsewhere) == [] and done.stderr == ""


def test_progress_is_plain_lines_when_output_is_not_a_terminal(tmp_path):
    (tmp_path / "gate").touch()
    done = run_script(tmp_path, SHOWN)
    assert "\x1b" not in done.stderr + done.stdout
    assert "3/3 trials done, 1 failed, best [/loss] 1" in done.stderr
    assert "Best is trial 00000: [b]x=1, tag=:smile:\\x1b[2J" in done.stderr
    assert re.search(r"trial 00002.* hello from 3", done.stdout)
    run = re.search(r"Sweep in (.*)", done.stderr)[1]
    assert (tune.load(run)[2].path / "rank-0.log").read_text() == "hello from 3\n"


def test_a_terminal_gets_a_live_table_in_which_text_stays_text(tmp_path):
    ours, theirs = pty.openpty()
    shown = b""
    env = {"TERM": "xterm", "COLUMNS": "100"}
    with start_script(tmp_path, SHOWN, stdout=theirs, stderr=theirs, env=env) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # How a terminal says that its last writer has gone.
            while chunk := os.read(ours, 65536):
                shown += chunk
                if b"RUNNING" in shown:
                    (tmp_path / "gate").touch()
    os.close(ours)
    assert process.returncode == 0 and b"\x1b[2J" not in shown
    text = re.sub(r"\x1b\[[0-9;?]*\w", "", shown.decode())
    assert re.search(r"trial +status +\[b\]x +tag +iter +\[/loss\]", text)
    assert re.search(r"00000 +TERMINATED +1 +:smile:\\x1b\[2J +1 +1", text)
    assert "ValueError: [/red]" in text and "hello from 3" in text


RESUMABLE = """
    import os, time
    import actorrt
    from actorrt import tune

    def fit(config):
        while int(actorrt.context().trial_id) >= 7 and not os.path.exists("gate"):
            time.sleep(0.01)
        for _ in range(4):
            actorrt.report({"loss": config["x"], "after_gate": os.path.exists("gate")})

    options = {"num_samples": 20, "metric": "loss", "mode": "min", "seed": 5, "max_concurrent": 1}
    options |= {"scheduler": tune.ASHA(max_t=4), "name": "run", "storage": "."}
    actorrt.block(tune.run(fit, {"x": tune.uniform(0, 1)}, **options))
"""


def stop_after_seven_trials(folder, number):
    def eighth_is_running():
        run = folder / "run"
        return (run / "run.json").exists() and [t.status for t in tune.load(run)][7:] == ["RUNNING"]

    with start_script(folder, RESUMABLE, start_new_session=True) as process:
        try:
            wait_until(eighth_is_running)
        finally:
            os.killpg(process.pid, number)
        stderr = process.communicate()[1]
    assert process.returncode != 0
    return stderr


def test_a_killed_script_resumes_to_the_result_of_an_unbroken_one(tmp_path):
    def finish(folder):
        folder.mkdir(exist_ok=True)
        (folder / "gate").touch()
        run_script(folder, RESUMABLE)
        return tune.load(folder / "run")

    stop_after_seven_trials(tmp_path, signal.SIGKILL)
    resumed, unbroken = finish(tmp_path), finish(tmp_path / "unbroken")
    assert [(t.config, len(t.history)) for t in resumed] == [(t.config, len(t.history)) for t in unbroken]
    assert [trial.last_result["after_gate"] for trial in resumed] == [False] * 7 + [True] * 13


def test_ctrl_c_says_how_to_resume_and_leaves_no_trial_running(tmp_path):
    stderr = stop_after_seven_trials(tmp_path, signal.SIGINT)
    assert f"Resume it with name='run', storage='{tmp_path}'" in stderr
    assert [trial.status for trial in tune.load(tmp_path / "run")] == ["TERMINATED"] * 7 + ["PENDING"]
