"""The commands and the cluster file of docs/guides/engines.md, as they are printed there."""

import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support import cli, wait_until

pytestmark = pytest.mark.engines

ROOT = Path(__file__).parents[2]


def blocks(language):
    return re.findall(
        rf"```{language}\n(.*?)```", (ROOT / "docs" / "guides" / "engines.md").read_text(), re.DOTALL
    )


def run_line(line, folder):
    program, *words = shlex.split(line)
    assert program == "actorrt"
    return cli(*words, cwd=folder, timeout=280).stdout


@pytest.mark.timeout(300)
def test_the_run_of_the_manual(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    command, _ = blocks("sh")
    assert float(re.search(r"Test accuracy: (\S+)", run_line(command, tmp_path))[1]) > 0.9


def test_the_autoscaler_of_the_manual(tmp_path):
    [cluster_file] = blocks("yaml")
    (tmp_path / "cluster.yaml").write_text(cluster_file)
    start, status, stop = blocks("sh")[1].splitlines()
    run_line(start, tmp_path)
    try:
        wait_until(lambda: re.search(r"small +1 +0 +1-4", run_line(status, tmp_path)))
        _, worker = json.loads(run_line(f"{status} --json", tmp_path))["nodes"]
    finally:
        run_line(stop, tmp_path)
    assert (worker["resources"]["CPU"], worker["labels"]["region"]) == (2, "us")
