"""A failure to watch a submitted job never cancels it. Scripts stand in for Slurm's commands."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import actorrt
from actorrt import jobs
from actorrt.engines.slurm import queue
from actorrt.jobs import remote
from tests.support import until, wait_until

COMMANDS = {
    "sbatch": "cat >/dev/null; for word; do case $word in --job-name=*) echo ${word#*=} >name;; esac; done; "
    "echo 7",
    "squeue": "[ -e down ] && echo Socket timed out >&2 && exit 1; "
    '[ -e state ] || exit 0; echo "7|$(cat state)|0:0|$(cat name)|None"',
    "scancel": "touch asked; [ -e down ] && echo Socket timed out >&2 && exit 1; echo CANCELLED >state",
}
APP = jobs.Application("app").of(jobs.Role("r").runs("true").on(jobs.Container(".")))
WORDS = {"run": ["run", "-o", "output=log", "-m", "x"], "submit": ["submit", "-o", "output=log", "app.yaml"]}


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for name, body in COMMANDS.items():
        Path(name).write_text(f"#!/bin/sh\n{body}\n")
        Path(name).chmod(0o755)
    set_state("RUNNING")
    Path("app.yaml").write_text(APP.to_yaml())


def set_state(word):
    Path("next").write_text(word)
    Path("next").replace("state")


def start(command, patch="pass", stdout=subprocess.DEVNULL):
    source = f"from actorrt.engines.slurm import queue; {patch}; from actorrt.cli.main import main; main()"
    name, *words = WORDS[command]
    with open("told", "w") as told:
        words = [sys.executable, "-c", source, name, "--engine=slurm", *words]
        return subprocess.Popen(words, stdout=stdout, stderr=told)


def told():
    return Path("told").read_text()


@pytest.mark.parametrize("command", WORDS)
@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ("queue._OUTAGE_S_MAX = 0; open('down', 'w').close()", "squeue has failed: Socket timed out."),
        ("queue.parse_states = lambda *_: {}['surprise']", "KeyError: 'surprise'."),
    ],
)
def test_a_command_that_gives_up_says_how_to_follow_the_job(command, patch, cause):
    assert start(command, patch).wait(30) == 1
    assert f"{cause}\nThe run was not cancelled, and goes on." in told() and "Traceback" not in told()
    assert f"`tail -f {Path.cwd()}/log`. To cancel it: `scancel 7`." in told()
    assert not Path("asked").exists()


@pytest.mark.parametrize("command", WORDS)
def test_a_job_that_a_listing_lacks_is_not_cancelled(command):
    Path("state").unlink()
    assert start(command).wait(30) == 1
    assert not Path("asked").exists()


@pytest.mark.parametrize("command", WORDS)
def test_a_log_that_cannot_be_read_leaves_the_job_alone(command):
    Path("log").mkdir()
    process = start(command)
    try:
        wait_until(lambda: "cannot be read now: Is a directory" in told())
    finally:
        set_state("COMPLETED")
    assert process.wait(30) == 0 and not Path("asked").exists()


def test_output_that_cannot_be_shown_leaves_the_job_alone():
    with open("/dev/full", "w") as full:
        process = start("run", stdout=full)
    try:
        wait_until(lambda: "Submitted" in told())
        Path("log").write_text("text\n" * 10_000)
        wait_until(lambda: "No space left on device.\nThe run goes on." in told())
    finally:
        set_state("COMPLETED")
    assert process.wait(30) == 0 and not Path("asked").exists()


def test_a_second_ctrl_c_stops_waiting_for_the_cancellation():
    Path("scancel").write_text("#!/bin/sh\ntouch asked\n")
    process = start("run")
    for has_got_there in (lambda: "Submitted" in told(), Path("asked").exists):
        wait_until(has_got_there)
        process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130 and "which may go on. To follow it" in told()


async def test_a_job_that_is_out_of_reach_has_not_ended_and_can_be_cancelled_later(monkeypatch):
    monkeypatch.setattr(queue, "_OUTAGE_S_MAX", 0)
    monkeypatch.setattr(remote, "_RETRY_S", 0.1)
    job = await jobs.submit(APP, "slurm")
    Path("down").touch()
    with pytest.raises(actorrt.ActorrtError, match="not cancelled, and goes on"):
        await job.wait()
    status = await job.status()
    assert not status.has_ended and "scancel 7" in status.message and not Path("asked").exists()
    with pytest.raises(actorrt.ActorrtError, match="To cancel it"):
        await job.cancel()
    Path("down").unlink()

    async def is_cancelled():
        return (await job.status()).state == "CANCELLED"

    await until(is_cancelled)
    assert Path("state").read_text() == "CANCELLED\n"
