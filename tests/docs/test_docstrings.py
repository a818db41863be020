"""What an editor shows for a public name: its purpose, its arguments and an example that runs."""

import ast
import inspect
import pkgutil
import re
import textwrap

import pytest

from tests.docs import surface
from tests.docs.pages import run_blocks

PRELUDE = "import actorrt\nfrom actorrt import jobs, train, tune"
# Their examples need Spark or a tracking server, and so are only compiled.
NEED_AN_ENGINE = ("actorrt.engines.spark.", "actorrt.integrations.MLflow")


def public_objects(module):
    return {path: pkgutil.resolve_name(path) for path in surface.import_paths()[module]}


def examples_of(value):
    blocks = re.findall(r"^ *```python\n(.*?)^ *```$", value.__doc__ or "", re.DOTALL | re.MULTILINE)
    return [textwrap.dedent(block) for block in blocks]


def gaps_of(value):
    """What its docstring lacks. Errors, constants and what only actorrt makes need only a description."""
    text = value.__doc__ or ""
    if not text or text.startswith(f"{value.__name__}("):  # A dataclass makes that up.
        return ["a description"]
    if not surface.is_called_by_users(value):
        return []
    arguments = [name for name in inspect.signature(value).parameters if not name.startswith("_")]
    gaps = [name for name in arguments if not re.search(rf"^ +\**{name}:", text, re.MULTILINE)]
    return gaps if examples_of(value) else [*gaps, "an example"]


@pytest.mark.examples
@pytest.mark.parametrize("module", surface.PACKAGES)
def test_the_examples_run(module, tmp_path):
    blocks = [("the prelude", PRELUDE)]
    for path, value in public_objects(module).items():
        for example in examples_of(value):
            if path.startswith(NEED_AN_ENGINE):
                compile(example, path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            else:
                blocks.append((path, example))
    assert run_blocks([*blocks, ("the end", "print('The end.')")], tmp_path).endswith("The end.\n")


@pytest.mark.parametrize("module", surface.PACKAGES)
def test_every_public_name_is_described(module):
    gaps = {path: gaps_of(value) for path, value in public_objects(module).items()}
    assert {path: lacking for path, lacking in gaps.items() if lacking} == {}
