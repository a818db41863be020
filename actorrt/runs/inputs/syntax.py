"""What the syntax tree of the user's source says about a run's inputs."""

import ast
import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

_VOLATILE_CALLS = frozenset(
    {
        *("time", "time_ns", "monotonic", "perf_counter", "strftime", "now", "utcnow", "today", "getpid"),
        *("uuid1", "uuid4", "urandom", "token_hex", "gethostname", "mkdtemp", "TemporaryDirectory"),
        *("is_available", "device_count", "cpu_count", "getcwd", "cwd", "home"),
    }
)
_SEEDED_BY_THE_SYSTEM = frozenset({"Random", "RandomState", "default_rng"})
_VOLATILE_VARIABLES = (
    r"^(SLURM_|CUDA_|MASTER_|TMP|PYTHON|ACTORRT_|LD_|AWS_)|^(_|PATH|PWD|HOME|USER|RANK|(LOCAL|NODE)_RANK)$"
    r"|WORLD_SIZE|HOST|JOB_|_KEY$|TOKEN$|SECRET|PASSWORD|_THREADS$"
)
_READS = r"argv|parse_|environ|getenv|^open$"
_OUTSIDE = f"{_READS}|load|read"
_IDENTIFIER = re.compile(r"\b(?:id|attr)='(\w+)'")
_WORD = re.compile(r"\b(?:id|attr|value)='([\w.]+)'|\bname='(\w+)', asname=")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Module(NamedTuple):
    functions: dict[str, list[ast.stmt]]  # Plain ones, which matter only if something names them.
    classes: dict[str, list[ast.stmt]]  # And decorated functions. Defining one may register it somewhere.
    others: list[ast.stmt]


@functools.lru_cache(maxsize=1024)
def parse(source: bytes | str) -> list[ast.stmt]:
    """Without docstrings. Nothing, if it is not Python."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError):
        return []
    for node in _statements_in([tree]):
        if (
            isinstance(node, (ast.Module, ast.ClassDef, *_FUNCTIONS))
            and ast.get_docstring(node, False) is not None
        ):
            del node.body[0]
    return tree.body


def _statements_in(nodes: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """At any depth. Most of a tree is expressions, which this does not enter."""
    for node in nodes:
        yield node
        for block in ("body", "handlers", "cases", "orelse", "finalbody"):
            yield from _statements_in(getattr(node, block, ()))


@functools.lru_cache(maxsize=1 << 14)
def text_of(node: ast.AST) -> str:
    """It leaves out where the node stands. A search of it is much quicker than a walk of the tree."""
    return ast.dump(node)


def split(statements: list[ast.stmt], *, is_script: bool) -> Module:
    module = Module({}, {}, [])
    for statement in statements:
        if isinstance(statement, (ast.ClassDef, *_FUNCTIONS)):
            is_plain = not (isinstance(statement, ast.ClassDef) or statement.decorator_list)
            (module.functions if is_plain else module.classes).setdefault(statement.name, []).append(
                statement
            )
        elif is_script or not (isinstance(statement, ast.If) and "__name__" in names_in([statement.test])):
            module.others.append(statement)
    module.others.sort(key=_free_order)
    return module


def _free_order(statement: ast.stmt) -> str:
    """Imports, and constants of different names, may stand in any order."""
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return text_of(statement)
    is_plain = isinstance(statement, ast.Assign | ast.AnnAssign) and "Call(" not in text_of(statement)
    return " ".join(_targets(statement)) if is_plain else ""


def names_in(nodes: Iterable[ast.AST]) -> set[str]:
    """Its variables and attributes, what it imports, and the words of strings that may be names."""
    found = {word or alias for node in nodes for word, alias in _WORD.findall(text_of(node))}
    return {name for word in found for name in word.split(".")}


def imports_in(nodes: Iterable[ast.AST], package: str) -> Iterator[str]:
    """Names that may be those of modules."""
    for node in _statements_in(nodes):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package.rsplit(".", node.level - 1)[0] if node.level else ""
            yield (origin := ".".join(filter(None, [above, node.module])))
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def _targets(statement: ast.AST) -> list[str]:
    targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    parts = (part for target in targets for part in getattr(target, "elts", [target]))
    keys = (
        getattr(it, "id", None) or getattr(it, "attr", None) or _text(getattr(it, "slice", None))
        for it in parts
    )
    return [key for key in keys if key]


def _text(node: ast.AST | None) -> str | None:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else None


def _called(node: ast.Call) -> str:
    return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))


def volatile_names(statements: list[ast.stmt]) -> set[str]:
    """The variables and fields that an unchanged program fills differently each time, as from the clock."""
    found: set[str] = set()

    def is_volatile(node: ast.AST, known: set[str]) -> bool:
        """A field of a dict or of a config object is noted by its own name, and leaves the whole unmarked."""
        fields: list[tuple[str | None, ast.AST]] = []
        if isinstance(node, ast.Name):
            return node.id in known
        if isinstance(node, ast.Dict):
            fields = [(_text(key), value) for key, value in zip(node.keys, node.values, strict=True)]
        elif isinstance(node, ast.Call):
            is_unseeded = _called(node) in _SEEDED_BY_THE_SYSTEM and not (node.args or node.keywords)
            if is_unseeded or _called(node) in _VOLATILE_CALLS:
                return True
            option = node.args and _called(node) == "add_argument" and _text(node.args[-1])
            fields = [
                (option.lstrip("-").replace("-", "_") if option else it.arg, it.value) for it in node.keywords
            ]
        if isinstance(node, ast.Call | ast.Subscript) and _reads_volatile_variable(node):
            return True
        found.update(key for key, value in fields if key and is_volatile(value, known))
        rest = [
            it
            for it in ast.iter_child_nodes(node)
            if not isinstance(node, ast.Dict) and type(it) is not ast.keyword
        ]
        return any([is_volatile(child, known) for child in rest])  # noqa: C419  # Each may have fields.

    def search(block: Iterable[ast.AST], known: set[str]) -> None:
        for node in block:
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr):
                if node.value and is_volatile(node.value, known):
                    known.update(_targets(node))
                    found.update(_targets(node))
            else:
                is_function = isinstance(node, _FUNCTIONS)
                search(ast.iter_child_nodes(node), set(known) if is_function else known)

    search(statements, set())
    return found


def is_volatile_variable(name: str) -> bool:
    """Whether it says where or as whom a program runs, and not what it computes."""
    return bool(re.search(_VOLATILE_VARIABLES, name))


def _reads_volatile_variable(node: ast.Call | ast.Subscript) -> bool:
    source, key = (
        (node.func, next(iter(node.args), None)) if isinstance(node, ast.Call) else (node.value, node.slice)
    )
    return is_volatile_variable(_text(key) or "") and bool(names_in([source]) & {"environ", "getenv"})


def read_from_outside(module: Module) -> set[str]:
    """The variables that a module fills on import from arguments, the environment or files."""
    found: set[str] = set()
    definitions = {**module.functions, **module.classes}
    for node in _statements_in(module.others):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            used = set(_IDENTIFIER.findall(text_of(node.value)))
            inner = names_in(it for name in used for it in definitions.get(name, ()))
            if any(re.search(_OUTSIDE, it) for it in used) or any(re.search(_READS, it) for it in inner):
                found.update(_targets(node))
    return found
