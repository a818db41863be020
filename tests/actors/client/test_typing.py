import subprocess
import sys
from pathlib import Path

import actorrt

PROGRAM = """\
import actorrt

class Counter:
    def __init__(self, start: int, *, label: str = "") -> None: ...

async def main() -> None:
    reveal_type(await actorrt.spawn(Counter, 1, label="a"))
    await actorrt.spawn(Counter, "one")
    await actorrt.options(num_cpus=1).spawn(Counter, 1, colour="red")
    await actorrt.spawn(Counter)
    reveal_type(await actorrt.get(await actorrt.put([1.5])))
"""


def test_constructor_arguments_are_type_checked(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    root = Path(actorrt.__file__).parents[1]
    # With site-packages, mypy would follow optuna into all of torch. The cache is not `make lint`'s.
    flags = ["--follow-imports=silent", "--no-site-packages", f"--cache-dir={tmp_path / 'cache'}"]
    command = [sys.executable, "-m", "mypy", *flags, str(tmp_path / "program.py")]
    lines = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.splitlines()
    assert {int(line.split(":")[1]) for line in lines if ": error:" in line} == {8, 9, 10}
    revealed = [line for line in lines if "Revealed type" in line]
    assert "ActorHandle[program.Counter]" in revealed[0]
    assert "list[float]" in revealed[1].replace("builtins.", "")
