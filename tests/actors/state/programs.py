"""Programs of several files, which compare what a function gives in workers with what it gives directly."""

import textwrap

from tests.support import run_script

# It follows the script, which defines `answer`. The direct call comes last, so that it disturbs nothing.
COMPARE = """
import actorrt
from actorrt import block, train, tune

class Asker:
    def ask(self):
        return answer()

block(actorrt.init())
starts = [actorrt.options(env={"ACTORRT_START": start}) for start in ("warm", "cold")]
seen = [block(block(start.spawn(Asker)).ask()) for start in starts]
[trial] = block(tune.run(lambda config: {"it": repr(answer())}, {}, fail_fast=True, progress=False))
rank = block(train.run(lambda config: {"it": repr(answer())}, num_workers=1, progress=False))
seen = [*map(repr, seen), trial.last_result["it"], rank.metrics["it"]]
assert seen == [direct := repr(answer())] * 4, (seen, direct)
print(direct)
"""


def write_modules(folder, **modules):
    for name, source in modules.items():
        path = folder / f"{name}.py"
        path.parent.mkdir(exist_ok=True)
        path.write_text(textwrap.dedent(source))


def agreed_answer(folder, script, *args, **modules):
    write_modules(folder, **modules)
    return run_script(folder, textwrap.dedent(script) + COMPARE, *args).stdout.splitlines()[-1]
