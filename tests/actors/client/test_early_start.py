"""A script that shows a run has a template import beside it, and gets the same results as without."""

import pytest

from tests.support import leaving_no_process, run_script

LIBRARY = """
import os, random
default_generator = random.Random(0)  # A fork seeds torch's.
IMPORTED_BY, MODE = os.getpid(), os.environ.get("MODE")
with open(os.path.join(os.path.dirname(__file__), "importers"), "a") as file:
    print(IMPORTED_BY, file=file)
"""
SCRIPT = """
import os, sys, time, psutil
import actorrt
assert not psutil.Process().children()
from actorrt import tune
import {name} as library

def trial(config):
    assert (os.nice(0), os.getenv("KMP_INIT_AT_FORK")) == (config["nice"], "FALSE")
    return dict(by=library.IMPORTED_BY, mode=library.MODE)

others = set()
while not others and (children := psutil.Process().children(True)):
    time.sleep(0.01)
    others = set(map(int, open("site-packages/importers"))) & {{it.pid for it in children}}
os.environ["KMP_INIT_AT_FORK"] = "FALSE"  # As importing scikit-learn does.
exec(sys.argv[1])
[ended] = actorrt.block(tune.run(trial, dict(nice=os.nice(0)), progress=False))
assert not ended.error, ended.error
print(bool(others), ended.last_result["by"] in others, ended.last_result["mode"])
"""


@pytest.fixture
def run(tmp_path):
    def run(name, statement=""):
        (folder := tmp_path / "site-packages").mkdir(exist_ok=True)
        if not (folder / f"{name}.py").exists():
            (folder / f"{name}.py").write_text(LIBRARY)
        with leaving_no_process():
            env = {"PYTHONPATH": str(folder)}
            return run_script(tmp_path, SCRIPT.format(name=name), statement, env=env).stdout.strip()

    return run


def test_a_later_run_imports_what_the_ranks_needed(run):
    assert run("lib") == "False False None"
    assert run("lib") == "True True None"
    assert run("lib", "print(bool(others)); sys.exit()") == "True"


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("", "True True None"),
        ("os.nice(1)", "True False None"),
        ("actorrt.init().__enter__(); os.environ['MODE'] = 'late'", "True False late"),
    ],
)
def test_a_first_run_imports_torch_unless_the_program_changes_what_ranks_inherit(run, statement, expected):
    assert run("torch", statement) == expected
