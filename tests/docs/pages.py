"""The manual's pages, their code blocks, and running those as a reader would."""

import json
import re
from pathlib import Path
from typing import NamedTuple

from tests.support import run_script

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
TUTORIALS = [page for page in PAGES if page.parent.name == "tutorials"]

_BLOCK = re.compile(r"(?:^<!-- needs: (\w+) -->\n)?^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# (\w+\.py)\n")

# Blocks share their names, and may `await` at the top, as in `python -m asyncio`. A test function is called.
_READER = """
def _read(blocks, names):
    import ast, asyncio, inspect

    with asyncio.Runner() as runner:
        for place, text in blocks:
            outcome = eval(compile(text, place, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
            if inspect.iscoroutine(outcome):
                runner.run(outcome)
            for name in [name for name in names if name.startswith("test_")]:
                runner.run(names.pop(name)())


_read(__import__("json").loads(__import__("sys").argv.pop()), globals())
"""


class Block(NamedTuple):
    needs: str | None  # The engine without which it must not be run.
    language: str
    text: str
    line: int


def blocks_of(page, *languages):
    text = page.read_text()
    found = [
        Block(*match.groups(), text.count("\n", 0, match.start(3)) + 1) for match in _BLOCK.finditer(text)
    ]
    return [block for block in found if block.language in languages or not languages]


def prose_of(page):
    return _BLOCK.sub("", page.read_text())


def code_spans_of(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose_of(page))]


def run_page(page, folder, needs=None, timeout=110):
    """Run, in order, the Python blocks that need just that. One that begins `# name.py` is that file."""
    to_run = []
    for block in blocks_of(page, "python"):
        if block.needs != needs:
            continue
        if named := FILE_NAME.match(block.text):
            (folder / named[1]).write_text(block.text)
        else:
            to_run.append([str(page), "\n" * (block.line - 1) + block.text])
    return run_blocks(to_run, folder, timeout)


def run_blocks(blocks, folder, timeout=110):
    """Run pairs of a place and its code in one process, and return what they print."""
    assert blocks
    return run_script(folder, _READER, json.dumps(blocks), name="reader.py", timeout=timeout).stdout
