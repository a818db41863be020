"""Sweeps, training runs and maps in a real Jupyter kernel."""

import base64
from types import SimpleNamespace

import pytest

from tests.kernels import running_kernel
from tests.support import descendants, is_gone

SETUP = """
import os, pathlib, time
import actorrt
from actorrt import train, tune

def fit(config):
    saved = actorrt.get_checkpoint()
    with open("starts", "a") as starts:
        print(config["x"], bool(saved), os.getpid(), file=starts)
    if config["x"] == 1:
        raise ValueError("<img src=x>")
    if not saved:
        (folder := actorrt.new_checkpoint()).joinpath("state").touch()
        actorrt.report({"loss": 777.0 * config["x"]}, checkpoint=folder, wait=True)
    while config["x"] == 3 and not os.path.exists("finish"):
        time.sleep(0.005)
    actorrt.report({"loss": 1 / config["x"]})
"""
SWEEP = """await tune.run(fit, {"x": tune.grid_search([1, 2, 3])}, metric="loss", mode="min",
                          max_concurrent=1, name="a", storage=".")"""
TRAINING = """await train.run(fit, {"x": 3}, num_workers=1, name="b", storage=".")"""


@pytest.fixture
def kernel(tmp_path):
    def run(cell, interrupt_at=None):
        """What the cell output. It is interrupted once its live display shows `interrupt_at`."""
        seen = SimpleNamespace(displays=[], updates=[], ids=set(), result=None, streams="", interrupted=False)

        def note(message):
            kind, content = message["msg_type"], message["content"]
            if kind in ("display_data", "update_display_data"):
                (seen.displays if kind == "display_data" else seen.updates).append(content["data"])
                seen.ids.add(content["transient"].get("display_id"))
                if interrupt_at and interrupt_at in content["data"]["text/html"] and not seen.interrupted:
                    seen.interrupted = True
                    manager.interrupt_kernel()
            elif kind == "execute_result":
                seen.result = content["data"]
            elif kind == "stream":
                seen.streams += content["text"]

        reply = client.execute_interactive(cell, timeout=60, output_hook=note, stop_on_error=False)["content"]
        assert reply["status"] == ("error" if interrupt_at else "ok"), reply
        return seen

    with running_kernel(tmp_path) as (manager, client):
        run(SETUP)
        yield SimpleNamespace(run=run, pid=manager.provisioner.pid)


def starts(folder):
    return [line.split() for line in (folder / "starts").read_text().splitlines()]


def test_a_sweep_shows_live_and_resumes_after_an_interrupt(kernel, tmp_path):
    first = kernel.run(SWEEP, interrupt_at="<td>2331</td>")
    assert descendants(kernel.pid) == []
    assert len(first.displays) == len(first.ids) == 1 and "Sweep in" not in first.streams
    last = first.updates[-1]
    assert "2/3 trials done" in last["text/plain"] and "Resume it with name='a'" in last["text/plain"]
    assert "ValueError: &lt;img src=x&gt;" in last["text/html"] and "<img" not in last["text/html"]

    (tmp_path / "finish").touch()
    second = kernel.run(f"results = {SWEEP}\nresults")
    assert [start[:2] for start in starts(tmp_path)] == [
        ["1", "False"],
        ["2", "False"],
        ["3", "False"],
        ["3", "True"],
    ]
    assert len(second.displays) == 1 and "Best is trial 00002: x=3" in second.updates[-1]["text/html"]
    assert "3/3 trials done, 1 failed" in second.result["text/html"]

    for failed in ("results[0]", "tune.load(results.path)[0]"):
        assert ", in fit\n" in kernel.run(failed).result["text/html"]

    plot = kernel.run("results.plot()")
    assert base64.b64decode(plot.result["image/png"]).startswith(b"\x89PNG") and not plot.displays
    quiet = kernel.run(SWEEP.replace("name=", "progress=False, name="))
    assert not quiet.displays and not quiet.streams


def test_a_training_run_shows_live_and_resumes_after_an_interrupt(kernel, tmp_path):
    kernel.run("await actorrt.init()")  # So no end of the cluster stops the rank.
    first = kernel.run(TRAINING, interrupt_at="<td>2331</td>")
    assert is_gone(int(starts(tmp_path)[0][2]))
    assert len(first.displays) == len(first.ids) == 1 and not first.streams
    assert "name='b'" in first.updates[-1]["text/plain"]

    (tmp_path / "finish").touch()
    second = kernel.run(TRAINING)
    assert [start[1] for start in starts(tmp_path)] == ["False", "True"]
    assert "Finished at iteration 2, last checkpoint at iteration 1" in second.updates[-1]["text/html"]
    assert "<td>2331</td>" in second.result["text/html"] and "<td>0.33333</td>" in second.result["text/html"]


MAP = """
from actorrt.tasks import map_progress
map_progress.QUIET_S = 0.01

def work(number):
    while number == 2 and not os.path.exists("finish"):
        time.sleep(0.005)
    return number

results = actorrt.map(work, range(3), name="c", storage=".")
list(results)
"""


def test_a_map_shows_live_and_resumes_after_an_interrupt(kernel, tmp_path):
    first = kernel.run(MAP, interrupt_at='<progress value="2" max="3"')
    assert len(first.displays) == len(first.ids) == 1 and not first.streams
    assert "The same call resumes it." in first.updates[-1]["text/plain"]
    (tmp_path / "finish").touch()
    assert kernel.run(MAP).result["text/plain"] == "[0, 1, 2]"
    kernel.run("await actorrt.shutdown()")
