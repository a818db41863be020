import re
import subprocess
import sys
from pathlib import Path

import actorrt

PROGRAM = """\
from collections.abc import Iterator
import actorrt

class Counter:
    def __init__(self, start: int, *, label: str = "") -> None:
        self.n = start
    def add(self, k: int = 1) -> int: return k
    async def name(self) -> str: return ""
    def rows(self) -> Iterator[bytes]: yield b""

def square(x: int) -> int: return x
async def later(x: int, y: int) -> str: return ""

async def main() -> None:
    counter = await actorrt.spawn(Counter, 1, label="a")
    reveal_type(counter)  # actorrt.actors.client.handle.ActorHandle[program.Counter]
    await actorrt.spawn(Counter, "one")  # error
    await actorrt.options(num_cpus=1).spawn(Counter, 1, colour="red")  # error
    await actorrt.spawn(Counter)  # error
    reveal_type(await actorrt.get(await actorrt.put([1.5])))  # list[float]
    reveal_type(await counter.add(counter.add(k=2)))  # int
    reveal_type(actorrt.block(counter.name()))  # str
    reveal_type(actorrt.block([counter.add()]))  # list[int]
    reveal_type([row for row in counter.rows()] + [row async for row in counter.rows()])  # list[bytes]
    reveal_type((await actorrt.wait([counter.add()]))[0][0].result())  # int
    reveal_type(next(actorrt.as_completed([counter.name()])).result())  # str
    counter.add("one")  # error
    counter.add(counter.name())  # error
    counter.ad()  # error
    counter.n  # error
    (await actorrt.get_actor("any")).whatever(1)
    reveal_type(await actorrt.submit(square, actorrt.submit(square, 3)))  # int
    reveal_type(await actorrt.options(num_cpus=2).submit(later, 1, y=2))  # str
    reveal_type(list(actorrt.map(square, range(3))))  # list[int]
    actorrt.submit(square, "three")  # error
"""


def test_constructors_and_methods_are_type_checked(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text("[mypy]\nplugins = actorrt.integrations.mypy\n")
    root = Path(actorrt.__file__).parents[1]
    # With site-packages, mypy would follow optuna into all of torch. The cache is not `make lint`'s.
    flags = ["--follow-imports=silent", "--no-site-packages", f"--cache-dir={tmp_path / 'cache'}"]
    flags.append(f"--config-file={tmp_path / 'mypy.ini'}")
    command = [sys.executable, "-m", "mypy", *flags, str(tmp_path / "program.py")]
    output = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.replace("builtins.", "")
    found = re.findall(r':(\d+): (?:(error):|note: Revealed type is "(.*)")', output)
    comments = {number: line.partition("  # ")[2] for number, line in enumerate(PROGRAM.splitlines(), 1)}
    assert {int(number): error or kind for number, error, kind in found} == {
        number: comment for number, comment in comments.items() if comment
    }, output
