"""What becomes of a changed value that cannot go to a worker."""

import ast
import dis
from collections.abc import Iterable
from types import CodeType
from typing import Any, NoReturn

from actorrt.actors.state import module_usage


class Missing:
    """Stands in a worker for such a value. Any use of it raises, with the value's name."""

    def __init__(self, message: str) -> None:
        object.__setattr__(self, "_message", message)

    def _refuse(self, *args: object, **keywords: object) -> NoReturn:
        raise TypeError(object.__getattribute__(self, "_message"))

    def __getattribute__(self, name: str) -> Any:
        if name == "__reduce_ex__":  # It goes on to the workers that this one starts.
            return lambda protocol: (Missing, (object.__getattribute__(self, "_message"),))
        return Missing if name == "__class__" else Missing._refuse(self)


for _name in (
    *(
        "call",
        "bool",
        "len",
        "iter",
        "next",
        "contains",
        "getitem",
        "setitem",
        "delitem",
        "setattr",
        "eq",
        "ne",
    ),
    *("enter", "exit", "aenter", "aexit", "await", "str", "repr", "format", "index", "float", "fspath"),
):
    setattr(Missing, f"__{_name}__", Missing._refuse)


def is_filled_on_demand(module: str, name: str) -> bool:
    """Whether a function of the module makes that value if it is not there yet, as a cache does."""

    def names_it(node: ast.AST) -> bool:
        return any(name in (getattr(it, "id", None), getattr(it, "attr", None)) for it in ast.walk(node))

    tree = ast.Module(module_usage.statements_of(module_usage.source_of(module)), [])
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            nodes = list(ast.walk(function))
            parameters = {it.arg for it in nodes if isinstance(it, ast.arg)}
            made = [
                it
                for it in nodes
                if isinstance(it, ast.Assign) and getattr(it.value, "id", "") not in parameters
            ]
            looks = any(isinstance(it, ast.If | ast.Try) and names_it(it) for it in nodes)
            if looks and any(names_it(target) for it in made for target in it.targets):
                return True
            if function.name == name and any("cached" in ast.unparse(it) for it in function.decorator_list):
                return True
    return False


def is_only_read(name: str, codes: Iterable[CodeType]) -> bool:
    """Whether this code reads an attribute of that name, and never sets one."""
    instructions = (it for code in module_usage.with_nested(codes) for it in dis.get_instructions(code))
    uses = {it.opname for it in instructions if it.argval == name}
    return bool(uses & {"LOAD_ATTR", "LOAD_METHOD", "IMPORT_FROM"}) and "STORE_ATTR" not in uses
