"""Tells whether a seed came from the system, by following it back through the code that is passing it."""

import dis
import functools
import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

SOURCES = {
    *("urandom", "getrandom", "secrets", "token_bytes", "token_hex", "randbits", "randbelow", "SystemRandom"),
    *("uuid1", "uuid4", "getpid", "getppid", "get_native_id", "now", "utcnow", "today"),
    *(f"{clock}{unit}" for clock in ("time", "monotonic", "perf_counter") for unit in ("", "_ns")),
}
_CLOCK_SLACK_S = 60
_NAME_LOADS = (
    *(f"LOAD_{it}" for it in ("NAME", "GLOBAL", "FAST", "DEREF", "ATTR", "METHOD")),
    "STORE_FAST_LOAD",
)

Varies = Callable[[object], bool]


def is_system(seed: object, frame: FrameType, varies: Varies) -> bool:
    """`frame` passes the seed, which is None if unknown. `varies` tells which generators are sources."""
    frames = list(_up_to_module(frame))
    if is_the_time(seed):
        return True
    if type(seed) in (int, float, str, bytes):
        constants = (constant for frame in frames for constant in frame.f_code.co_consts)
        if any(type(constant) is type(seed) and constant == seed for constant in constants):
            return False
    for frame in frames:
        steps = _instructions(frame.f_code)
        statement = _statement(steps, max(n for n, step in enumerate(steps) if step.offset <= frame.f_lasti))
        seen: set[object] = set()
        if _reaches_source(
            statement, code := frame.f_code, {**frame.f_globals, **frame.f_locals}, varies, seen
        ):
            return True
        parameters = inspect.getargs(code)
        if not any((code, name) in seen for name in (*parameters.args, *parameters[1:], *code.co_freevars)):
            break  # Its caller has had no part in the seed.
    return False


def is_the_time(seed: object) -> bool:
    if not isinstance(seed, int | float):
        return False
    now_s = time.time()
    return any((now_s - _CLOCK_SLACK_S) * unit <= seed <= now_s * unit for unit in (1, 1e3, 1e6, 1e9))


def _up_to_module(frame: FrameType | None) -> Iterator[FrameType]:
    while frame and "importlib" not in frame.f_code.co_filename:
        yield frame
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back


@functools.lru_cache(maxsize=16)
def _instructions(code: CodeType) -> list[dis.Instruction]:
    return list(dis.get_instructions(code))


def _statement(steps: list[dis.Instruction], last: int) -> list[dis.Instruction]:
    """The instructions of the statement that reaches up to the one at `last`."""
    first = last
    while first and not _ends_statement(steps, first - 1):
        first -= 1
    return steps[first : last + 1]


def _ends_statement(steps: list[dis.Instruction], index: int) -> bool:
    operation = steps[index].opname
    if operation == "POP_TOP":  # Unless it is that of `seed or other`.
        return not any("JUMP" in it.opname for it in steps[max(0, index - 2) : index])
    return operation.startswith("STORE") and "LOAD" not in operation


def _reaches_source(
    statement: list[dis.Instruction],
    code: CodeType,
    scope: Mapping[str, Any],
    varies: Varies,
    seen: set[object],
) -> bool:
    """Follows names to the statements of `code` that set them, and calls to the package's own functions."""
    value: Any = None
    for step in statement:
        if not step.opname.startswith(_NAME_LOADS):
            continue
        for name in step.argval if isinstance(step.argval, tuple) else [step.argval]:
            is_attribute = step.opname in ("LOAD_ATTR", "LOAD_METHOD")
            is_in_module = is_attribute and type(value) is ModuleType
            value = vars(value).get(name) if is_in_module else None if is_attribute else scope.get(name)
            is_callable = value is None or callable(value) or type(value) is ModuleType
            if varies(value) or (name in SOURCES and is_callable):
                return True
            if (code, name) in seen:
                continue
            seen.add((code, name))
            steps = _instructions(code)
            stores = () if is_in_module else _stores(code).get(name, ())
            if any(_reaches_source(_statement(steps, n)[:-1], code, scope, varies, seen) for n in stores):
                return True
            is_helper = type(value) is FunctionType and _package(value.__globals__) == _package(scope)
            if is_helper and _returns_source(value, varies, seen):
                return True
    return False


def _returns_source(function: FunctionType, varies: Varies, seen: set[object]) -> bool:
    code, steps = function.__code__, _instructions(function.__code__)
    returns = [_statement(steps, n) for n, step in enumerate(steps) if step.opname == "RETURN_VALUE"]
    return any(_reaches_source(it, code, function.__globals__, varies, seen) for it in returns)


@functools.lru_cache(maxsize=16)
def _stores(code: CodeType) -> dict[str, list[int]]:
    """The indexes of the instructions that set each name."""
    found: dict[str, list[int]] = {}
    for index, step in enumerate(_instructions(code)):
        if step.opname.startswith("STORE"):
            found.setdefault(step.argval[0] if isinstance(step.argval, tuple) else step.argval, []).append(
                index
            )
    return found


def _package(scope: Mapping[str, Any]) -> str:
    return str(scope.get("__name__")).partition(".")[0]
