"""What a script defines at its top works in a worker as it does in the script, or is refused by name.

Each file in `top_level` holds cases. A case is a heading and a script that defines `check`. The heading of
one that must be refused gives a part of the error's message.
"""

import json
import sys
import threading
from pathlib import Path

import pytest

import actorrt
from tests.support import run_script
from tests.workers import Plain

COMPARE = """
    import json, sys
    import actorrt

    class Runner:
        def run(self, check):
            return repr(check())

    answers = {}
    actorrt.block(actorrt.init())
    runner = actorrt.block(actorrt.spawn(Runner))
    for path in sys.argv[1:]:
        script = {"__name__": "__main__"}
        with open(path) as file:
            exec(compile(file.read(), path, "exec"), script)
        try:
            call = runner.run(script["check"])
            is_refused = call.done() and call.exception() is not None
            answer = actorrt.block(call)
        except Exception as error:
            answer = f"{type(error).__name__}: {error}"
        answers[path] = answer, None if is_refused else repr(script["check"]())
    print(json.dumps(answers))
"""
OWN_MODULES = {
    "own_module.py": """
CALLS = []

def counted(function):
    def wrapper():
        CALLS.append(function.__name__)
    return wrapper
""",
    "own_lazy_module.py": """
import sys, types

class Lazy(types.ModuleType):
    answer = property(lambda self: 42)

sys.modules[__name__].__class__ = Lazy
""",
}


@pytest.mark.parametrize("group", ["standard_library", "libraries", "torch"])
def test_a_worker_gives_the_scripts_answer_or_the_call_is_refused(group, tmp_path):
    cases = (Path(__file__).parent / "top_level" / f"{group}.txt").read_text().split("## ")[1:]
    headings = {}
    for number, case in enumerate(cases):
        heading, _, source = case.partition("\n")
        if sys.version_info >= (3, 12) or not heading.endswith("since 3.12"):
            (tmp_path / f"case{number}.py").write_text(source)
            headings[f"case{number}.py"] = heading
    for name, source in OWN_MODULES.items():
        (tmp_path / name).write_text(source)
    # The one worker imports the libraries itself either way, and a template would then do so for nobody.
    env = {} if group == "standard_library" else {"ACTORRT_START": "cold"}
    answers = json.loads(run_script(tmp_path, COMPARE, *headings, env=env).stdout.splitlines()[-1])
    wrong = []
    for name, heading in headings.items():
        in_worker, direct = answers[name]
        if heading.startswith("refused: "):
            is_right = direct is None and heading[9:] in in_worker and "Create it in the process" in in_worker
        else:
            is_right = in_worker == direct
        if not is_right:
            wrong.append(f"{heading}:\n  {in_worker}\n  {direct}")
    assert not wrong, "\n".join(wrong)


UNSET = object()
LOCK = threading.Lock()


@pytest.mark.usefixtures("shared_cluster")
async def test_a_sentinel_is_the_same_object_in_every_call():
    class Store:
        def is_unset(self, value):
            return value is UNSET, UNSET

    store = await actorrt.spawn(Store)
    assert await store.is_unset(UNSET) == (True, UNSET)
    assert await store.is_unset(object()) == (False, UNSET)


@pytest.mark.usefixtures("shared_cluster")
async def test_a_lock_that_the_caller_holds_is_free_in_the_worker():
    actor = await actorrt.spawn(Plain)
    with LOCK:
        assert not await actor.run(lambda: LOCK.locked())
