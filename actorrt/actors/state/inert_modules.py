"""Runs a module's source a second time in this process, if that can have no effect.

That is so for an inert module, which only imports, binds literals, and defines functions and plain classes.
The copy shows what the module held after its import, with no need to import its libraries again.
"""

import __future__

import abc
import ast
import builtins
import dataclasses
import logging
import sys
import typing
from collections import ChainMap
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from actorrt.node.imports import absolute_name, is_own, package_of, spec_of, variables_of

_HARMLESS_CALLS = (
    *(abc.abstractmethod, classmethod, property, staticmethod),
    *(dataclasses.dataclass, dataclasses.field, logging.getLogger),
)
_OPERATIONS = ast.BinOp | ast.UnaryOp | ast.Tuple | ast.List | ast.Set | ast.Dict | ast.Constant
_FALSE_ON_IMPORT = ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")
_TYPE_MODULES = ("builtins", "collections.abc", "typing")

Scope = Mapping[str, Any]


def copy_of(name: str, source: bytes, is_unchanged: Callable[[str], bool]) -> ModuleType | None:
    """None unless the module is inert, and `is_unchanged` holds for the user's modules that it imports."""
    copy = ModuleType(name)
    package = vars(copy)["__package__"] = sys.modules[name].__package__
    scope = ChainMap(vars(copy), vars(builtins))
    for node in ast.parse(source).body:
        if isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) in _FALSE_ON_IMPORT:
            continue
        if isinstance(node, ast.Import):
            is_inert = all(_is_ready(it.name, is_unchanged) for it in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = absolute_name(node.module or "", node.level, package or "")
            is_inert = all(_can_take(origin, it.name, is_unchanged) for it in node.names)
        else:
            is_inert = _is_inert(node, scope)
        if not is_inert:
            return None
        flags = __future__.annotations.compiler_flag  # An annotation may be any expression.
        exec(compile(ast.Module([node], []), name, "exec", flags), vars(copy))
    return copy


def _is_ready(module: str, is_unchanged: Callable[[str], bool]) -> bool:
    return spec_of(module) is not None and (not is_own(module) or is_unchanged(module))


def _can_take(origin: str, name: str, is_unchanged: Callable[[str], bool]) -> bool:
    """Whether `from origin import name` gives what it would in a fresh interpreter."""
    if name not in (variables := variables_of(sys.modules.get(origin))):
        return False
    value = variables[name]
    if isinstance(value, ModuleType) and value is sys.modules.get(f"{origin}.{name}"):
        return _is_ready(f"{origin}.{name}", is_unchanged)
    if is_own(origin):
        return is_unchanged(origin)
    if origin in ("__future__", "typing"):
        return True
    # Of a library, only a function or class that is still under its own name. Its data may have been changed.
    if not isinstance(value, type | FunctionType | BuiltinFunctionType) or value.__name__ != name:
        return False
    home = value.__globals__.get("__name__") if isinstance(value, FunctionType) else value.__module__
    packages = {package_of(str(home)), package_of(origin)}
    return len(packages) == 1 or packages <= sys.stdlib_module_names


def _is_inert(node: ast.AST | None, scope: Scope) -> bool:
    parts: list[Any]
    match node:
        case None | ast.Pass() | ast.Name() | ast.operator() | ast.unaryop() | ast.expr_context():
            return True
        case ast.Expr(value) | ast.AnnAssign(ast.Name(), _, value) | ast.keyword(_, value):
            parts = [value]
        case ast.Assign(targets, value):
            parts = [*targets, value]
        case ast.Subscript(value, index, ast.Load()):  # A type alias. `typing` would keep a copied class.
            names = [it for it in ast.walk(node) if isinstance(it, ast.Name)]
            if not all(getattr(_look_up(it, scope), "__module__", None) in _TYPE_MODULES for it in names):
                return False
            parts = [value, index]
        case ast.Call(function, arguments, keywords) if _is_harmless(function, scope):
            if not all(isinstance(it, ast.Constant) or ast.unparse(it) == "__name__" for it in arguments):
                return False  # It could be an imported class, which `dataclass` would change.
            parts = keywords
        case ast.FunctionDef() | ast.AsyncFunctionDef() if _has_harmless_decorators(node, scope):
            parts = [*node.args.defaults, *node.args.kw_defaults]
        case ast.ClassDef(keywords=[]) if _has_harmless_decorators(node, scope):
            inner = ChainMap(dict.fromkeys(_bound_in(node)), dict(scope))
            has_plain_bases = all(_is_plain_base(_look_up(it, scope)) for it in node.bases)
            return has_plain_bases and all(_is_inert(it, inner) for it in node.body)
        case _ if isinstance(node, _OPERATIONS):
            parts = list(ast.iter_child_nodes(node))
        case _:
            return False
    return all(_is_inert(it, scope) for it in parts)


def _bound_in(definition: ast.ClassDef) -> list[str]:
    stored = (it for it in ast.walk(definition) if isinstance(it, ast.Name) and type(it.ctx) is ast.Store)
    return [*(it.id for it in stored), *(getattr(it, "name", "") for it in definition.body)]


def _has_harmless_decorators(
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef, scope: Scope
) -> bool:
    return all(
        _is_inert(it, scope) if isinstance(it, ast.Call) else _is_harmless(it, scope)
        for it in node.decorator_list
    )


def _is_harmless(function: ast.expr, scope: Scope) -> bool:
    value = _look_up(function, scope)
    return any(value is it for it in _HARMLESS_CALLS)


def _is_plain_base(base: object) -> bool:
    """Whether deriving from it runs no code, which could register the new class."""
    if not isinstance(base, type):
        return base is typing.NamedTuple
    hooks = (it for it in base.__mro__[:-1] if "__init_subclass__" in vars(it))
    return type(base) in (type, abc.ABCMeta) and not any(hooks)


def _look_up(node: ast.expr, scope: Scope) -> object:
    """The value of a dotted name, or None."""
    if isinstance(node, ast.Attribute):
        owner = _look_up(node.value, scope)
        return vars(owner).get(node.attr) if isinstance(owner, ModuleType) else None
    return scope.get(node.id) if isinstance(node, ast.Name) else None
