"""A function's instructions, without what depends on the layout of its source."""

import dis
import re
from collections.abc import Iterator
from types import CodeType

_LAYOUT = frozenset({"NOP", "CACHE", "RESUME", "EXTENDED_ARG", "NOT_TAKEN"})
_BOOKKEEPING = ("__doc__", "__firstlineno__")  # A class's body stores these.
_JUMPS = frozenset({*dis.hasjrel, *dis.hasjabs})


def essence(code: CodeType) -> tuple[object, ...]:
    """Nested code objects stay as they are."""
    steps: list[tuple[str, object]] = []
    positions: dict[int, int] = {}
    for instruction in dis.get_instructions(code):
        positions[instruction.offset] = len(steps)
        name, argument = instruction.opname.replace("_BORROW", ""), instruction.argval
        if name == "STORE_NAME" and argument in _BOOKKEEPING:
            steps.pop()
        elif len(halves := re.findall(r"[A-Z]+_FAST", name)) == 2:  # Python joins two on one line.
            steps += zip(halves, argument, strict=True)
        elif name not in _LAYOUT:
            steps.append((f"jump {name}" if instruction.opcode in _JUMPS else name, argument))
    steps = [(name, positions.get(it) if name.startswith("jump") else it) for name, it in steps]  # type: ignore[call-overload]
    arguments = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    return arguments, code.co_posonlyargcount, code.co_kwonlyargcount, steps


def imports_of(code: CodeType) -> Iterator[str]:
    """Names that may be those of modules."""
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            yield (module := instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            yield f"{module}.{instruction.argval}"
