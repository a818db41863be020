"""Follows each tutorial as its reader would, and checks the output that the page shows."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import FILE_NAME, TUTORIALS, blocks_of
from tests.support import cli

pytestmark = [pytest.mark.examples, pytest.mark.timeout(240)]  # Each runs several programs.

NODE_ID = r"\b[0-9a-f]{16}\b"
# What differs from run to run. Where the page has one of these, the output may have any other.
VARYING = [NODE_ID, r"pid=\d+", r"\([\d.]+ s\)", r"127\.0\.0\.1:\d+", r"ASHA stopped [1-9]\d*"]
BUILDS_ON = {"cluster.md": "training.md"}


def write_files(page, folder):
    for block in blocks_of(page, "python"):
        (folder / FILE_NAME.match(block.text)[1]).write_text(block.text)


def commands_of(page):
    """Each command of the console blocks, with the lines that the page shows for it."""
    for block in blocks_of(page, "console"):
        for part in re.split(r"^\$ ", block.text, flags=re.MULTILINE)[1:]:
            command, *shown = part.splitlines()
            yield command, shown


def pattern_of(line):
    words = " ".join(line.split())
    parts = re.split(f"({'|'.join(VARYING)}|{re.escape('...')})", words)
    parts[::2] = map(re.escape, parts[::2])
    parts[1::2] = [next((it for it in VARYING if re.fullmatch(it, part)), ".*") for part in parts[1::2]]
    return "".join(parts)


def check_output(shown, printed):
    """Each line that the page shows must be printed. Lines of different processes may come in any order."""
    unmatched = [" ".join(line.split()) for line in printed.splitlines()]
    for line in [line for line in shown if line != "..."]:
        matches = [it for it in unmatched if re.fullmatch(pattern_of(line), it)]
        assert matches, f"{line!r} is not in:\n{printed}"
        unmatched.remove(matches[0])


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.name)
def test_a_tutorial_prints_what_it_shows(page, tmp_path):
    write_files(page, tmp_path)
    if page.name in BUILDS_ON:
        write_files(page.with_name(BUILDS_ON[page.name]), tmp_path)
    env = {**os.environ, "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    node_ids = {}  # From the page's to this run's.
    try:
        for command, shown in commands_of(page):
            program, *arguments = [node_ids.get(word, word) for word in shlex.split(command)]
            if program in ("export", "unset"):
                name, _, value = arguments[0].partition("=")
                env[name] = value
                continue
            done = subprocess.run(
                [program, *arguments],
                cwd=tmp_path,
                env=env,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=60,
            )
            assert done.returncode == 0, done.stdout
            if arguments[0] == "start":
                node_ids[re.search(NODE_ID, shown[0])[0]] = re.search(NODE_ID, done.stdout)[0]
            check_output(shown, done.stdout)
    finally:
        if node_ids:
            cli("stop", "--force", check=False)
