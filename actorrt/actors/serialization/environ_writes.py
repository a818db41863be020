"""Finds the assignments to environment variables in the bytecode of one function or module."""

import dis
import itertools
import re
from collections.abc import Iterator, Sequence
from types import CodeType

from actorrt.node.env.assignments import ANY, Assignment

_FUNCTIONS = {"putenv", "unsetenv", "load_dotenv"}
_MAPPINGS = {"environ", "environb"}
# The instructions that can take the mapping, or one of its methods, off the stack.
_CONSUMERS = ("CALL", "STORE", "DELETE", "BINARY", "COPY", "CONTAINS", "DICT_", "GET_ITER", "RETURN", "BUILD")
_COMPUTING = ("CALL_FUNCTION_EX", "DICT_", "FOR_ITER", "MAKE_FUNCTION", "BUILD_STRING", "BINARY_OP")
_NAME = re.compile(r"\w*[^\W_]")  # One that ends with an underscore is taken for a prefix.


def find(code: CodeType) -> Iterator[tuple[int, Assignment]]:
    """Each assignment with its offset. Nested functions are not searched."""
    if (_FUNCTIONS | _MAPPINGS).isdisjoint((*code.co_names, *code.co_varnames, *code.co_freevars)):
        return
    steps = [
        it for it in dis.get_instructions(code) if it.opname not in ("EXTENDED_ARG", "PUSH_NULL", "PRECALL")
    ]
    for index, step in enumerate(steps):
        if not step.opname.startswith("LOAD") or step.opname == "LOAD_CONST":
            continue
        name = step.argval[-1] if isinstance(step.argval, tuple) else step.argval  # Two loads in one.
        if name in _FUNCTIONS:
            yield step.offset, Assignment(ANY if name == "load_dotenv" else _name_in(steps[index + 1 :]))
        elif name in _MAPPINGS:
            for assignment in _through_mapping(code, steps, index):
                yield step.offset, assignment


def _through_mapping(code: CodeType, steps: list[dis.Instruction], index: int) -> list[Assignment]:
    first = index - (steps[index].opname == "LOAD_ATTR")  # Of `os.environ`.
    rest = _up_to_consumer(steps[index + 1 :], _start(steps[first]))
    if rest[0].opname in ("LOAD_ATTR", "LOAD_METHOD"):
        method, arguments = rest[0].argval, rest[1:]
        if method in ("update", "clear"):
            return [Assignment(name) for name in _updated_names(code, arguments)]
        is_write = method in ("setdefault", "pop", "__setitem__", "__delitem__")
        return [Assignment(_name_in(arguments), is_default=method == "setdefault")] if is_write else []
    if not rest[-1].opname.startswith(("STORE", "DELETE", "COPY")):
        return []
    name, value = _name_in(rest) if len(rest) == 2 else ANY, steps[first - 1]
    is_constant = rest[-1].opname == "STORE_SUBSCR" and not steps[first].is_jump_target
    return [Assignment(name, _text(value) if is_constant and name != ANY else "")]


def _start(step: dis.Instruction) -> tuple[int, int]:
    place = step.positions
    return (place.lineno or 0, place.col_offset or 0) if place else (0, 0)


def _up_to_consumer(steps: list[dis.Instruction], start: tuple[int, int]) -> list[dis.Instruction]:
    """Arguments and subscripts begin later in the source than the expression that they belong to."""
    for index, step in enumerate(steps):
        if step.opname.startswith(_CONSUMERS) and _start(step) <= start:
            return steps[: index + 1]
    return steps


def _text(step: dis.Instruction) -> str:
    is_text = step.opname == "LOAD_CONST" and isinstance(step.argval, str) and step.argval.isprintable()
    return str(step.argval) if is_text else ""


def _name_in(arguments: Sequence[dis.Instruction]) -> str:
    name = _text(arguments[0]) if arguments else ""
    return name if _NAME.fullmatch(name) else ANY


def _updated_names(code: CodeType, arguments: list[dis.Instruction]) -> list[str]:
    """The keys of a literal dict, and keywords. A value that looks like a name counts too."""
    constants = [code.co_consts[it.arg or 0] for it in arguments if it.opname in ("LOAD_CONST", "KW_NAMES")]
    flat = itertools.chain(*[it if isinstance(it, tuple) else [it] for it in constants])
    names = [it for it in flat if isinstance(it, str) and it.isidentifier()]
    is_literal = any(it.opname.endswith(("_MAP", "KW_NAMES", "CALL_KW")) for it in arguments[-2:])
    return (
        names
        if names and is_literal and not any(it.opname.startswith(_COMPUTING) for it in arguments)
        else [ANY]
    )
