"""The measured program: `python -m benchmarks.harness.program FUNCTION ADAPTER [NAME=INTEGER...]`.

Its imports count towards start-up time and memory, so it loads only the workload and the one system.
The workload comes first, unless there is an assignment `system_first=1`.
"""

import asyncio
import sys
from importlib import import_module
from typing import Any

from benchmarks.harness.contract import FIGURE_FILE
from benchmarks.harness.network import require_only_loopback


def main(function_name: str, adapter_name: str, *assignments: str) -> None:
    require_only_loopback()
    arguments = {name: int(value) for name, value in (pair.split("=") for pair in assignments)}
    # Opened first, because a system may change the working directory.
    with open(FIGURE_FILE, "w") as figure_file:
        if arguments.pop("system_first", 0):
            _load(adapter_name)
        function = _load(function_name)
        if adapter_name:
            system = _load(adapter_name)()
            with asyncio.Runner(loop_factory=system.new_event_loop) as runner:
                figure = runner.run(_drive(function, system, arguments))
        else:
            figure = function(**arguments)
        if isinstance(figure, dict):
            figure = "\n".join(f"{name}={value}" for name, value in figure.items())
        figure_file.write(str(figure))


async def _drive(function: Any, system: Any, arguments: dict[str, int]) -> float | None:
    async with system.running():
        return await function(system, **arguments)


def _load(name: str) -> Any:
    module, attribute = name.split(":")
    return getattr(import_module(module), attribute)


if __name__ == "__main__":
    main(*sys.argv[1:])
