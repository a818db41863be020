"""Each program in `programs` gives the same answer in every kind of worker as in its own process.

A program is a file, which is run as `main.py`, or a folder. It calls `comparing.compare`. Comments may say:

    # command: python -O main.py --epochs 7     How to start it. `ipython` runs its cells.
    # seeded                                    Each worker is the first of a new process.
"""

import asyncio
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from actorrt.testing import Cluster

DRIVER = Path(__file__).parent / "driver"
PROGRAMS = sorted(path for path in (Path(__file__).parent / "programs").iterdir() if path.name[0] not in "_.")
SAMPLE = ("absl_flags", "argparse_on_import", "hydra_app", "logging_basic_config", "notebook_with_a_module")
KINDS = ("actor", "trial", "rank")
EVERY_WORKER = [f"{kind} {place}" for place in ("warm here", "cold here", "warm other") for kind in KINDS]

each_program = pytest.mark.parametrize("program", PROGRAMS, ids=lambda path: path.stem)


@pytest.mark.parametrize("program", [it for it in PROGRAMS if it.stem in SAMPLE], ids=lambda path: path.stem)
def test_a_warm_actor_and_trial_give_the_direct_answer(program, tmp_path):
    """A sample, on a private cluster. The next test has these two workers for every program."""
    check(program, tmp_path, ["actor warm here", "trial warm here"])


@pytest.mark.corpus
@pytest.mark.timeout(600)
@each_program
async def test_every_worker_of_a_cluster_gives_the_direct_answer(program, tmp_path):
    async with Cluster() as cluster:
        for node in ("here", "other"):
            await cluster.add_node(num_cpus=2, labels={"corpus": node})
        await asyncio.to_thread(check, program, tmp_path, EVERY_WORKER)


@pytest.mark.corpus
@each_program
def test_an_unchanged_program_resumes_from_another_folder(program, tmp_path):
    first, second = (run(program, source_of(program), tmp_path, ["resumed"], name) for name in ("a", "b"))
    assert first and first == second


def source_of(program):
    return "".join(path.read_text() for path in (program.rglob("*.py") if program.is_dir() else [program]))


def check(program, folder, workers):
    source = source_of(program)
    groups = [[worker] for worker in workers] if re.search("^# seeded$", source, re.M) else [workers]
    direct = [json.loads(report["answer"]) for report in run(program, source, folder, ["direct"])]
    for group in groups:
        expected = [(worker, answer) for answer in direct for worker in group]
        for report, (worker, answer) in zip(run(program, source, folder, group), expected, strict=True):
            assert "error" not in report, f"{worker}: {report['error']}"
            assert json.loads(report["answer"]) == answer, worker
            assert worker.endswith(report["place"]), f"{worker} ran {report['place']}"


def run(program, source, parent, workers, name="program"):
    """One process, in a fresh copy. Gives a report for each comparison and worker."""
    folder, answers = parent / name, parent / name / "answers.jsonl"
    shutil.rmtree(folder, ignore_errors=True)
    if program.is_dir():
        shutil.copytree(program, folder)
    else:
        folder.mkdir()
        shutil.copy(program, folder / "main.py")
    command = re.search("^# command: (.*)", source, re.M)
    interpreter, *arguments = shlex.split(command[1] if command else "python main.py")
    env = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(DRIVER), os.environ.get("PYTHONPATH")])),
        "IPYTHONDIR": str(parent / "ipython"),
        "CORPUS_WORKERS": ",".join(workers),
        "CORPUS_KEPT": str(parent / "kept"),
        "CORPUS_ANSWERS": str(answers),
    }
    runner = [DRIVER / "run_cells.py"] if interpreter == "ipython" else []
    ended = subprocess.run(
        [sys.executable, *runner, *arguments],
        cwd=folder,
        env=env,
        capture_output=True,
        text=True,
        timeout=500,
    )
    assert ended.returncode == 0, f"{ended.stdout}\n{ended.stderr}"
    return [json.loads(line) for line in answers.read_text().splitlines()]
