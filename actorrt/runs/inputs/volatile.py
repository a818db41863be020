"""Finds the variables and fields that an unchanged program fills differently each time, as from the clock."""

import ast
import re
from collections.abc import Iterable

from actorrt.runs.inputs.syntax import FUNCTIONS, names_in, targets_of, text_in

_OF_THE_MOMENT = frozenset(
    {
        *("time", "time_ns", "monotonic", "perf_counter", "strftime", "now", "utcnow", "today", "getpid"),
        *("uuid1", "uuid4", "urandom", "token_hex", "gethostname", "mkdtemp", "TemporaryDirectory"),
    }
)
# Most of a program follows from its device, so what follows from these still counts.
_OF_THE_MACHINE = frozenset({"is_available", "device_count", "cpu_count"})
_SEEDED_BY_THE_SYSTEM = frozenset({"Random", "RandomState", "default_rng"})
_VARIABLES = (
    r"^(SLURM_|CUDA_|MASTER_|TMP|PYTHON|ACTORRT_|LD_|AWS_)|^(_|PATH|PWD|HOME|USER|RANK|(LOCAL|NODE)_RANK)$"
    r"|WORLD_SIZE|HOST|JOB_|_KEY$|TOKEN$|SECRET|PASSWORD|_THREADS$"
)

Volatile = dict[str, list[ast.AST]]  # By name, the expressions that fill it.


def is_volatile_variable(name: str) -> bool:
    """Whether it says where or as whom a program runs, and not what it computes."""
    return bool(re.search(_VARIABLES, name))


def find(statements: list[ast.stmt]) -> Volatile:
    found: Volatile = {}

    def note(names: Iterable[str], value: ast.AST, known: set[str]) -> bool:
        """Whether what is computed from the value is volatile too."""
        spreads = is_volatile(value, known)
        if spreads or (not _fields_of(value) and names_in([value]) & _OF_THE_MACHINE):
            for name in names:
                found.setdefault(name, []).append(value)
        return spreads

    def is_volatile(node: ast.AST, known: set[str]) -> bool:
        """A field of a dict or of a config object is noted by its own name, and leaves the whole unmarked."""
        if isinstance(node, ast.Name):
            return node.id in known
        if _is_source(node):
            return True
        for key, value in _fields_of(node):
            note(filter(None, [key]), value, known)
        rest = [] if isinstance(node, ast.Dict) else ast.iter_child_nodes(node)
        answers = [is_volatile(child, known) for child in rest if type(child) is not ast.keyword]
        return any(answers)

    def search(block: Iterable[ast.AST], known: set[str], locals_travel: bool) -> None:
        for node in block:
            if isinstance(node, FUNCTIONS):  # Only the locals of one that begins a run can reach the run.
                search(node.body, set(known), _begins_run(node))
            elif not isinstance(node, ast.Assign | ast.AnnAssign | ast.Expr):
                search(ast.iter_child_nodes(node), known, locals_travel)
            elif node.value and note(targets_of(node, plain=locals_travel), node.value, known):
                known.update(targets_of(node))

    if any(_may_have_sources(names_in([statement])) for statement in statements):
        search(statements, set(), True)
    return found


def _may_have_sources(names: set[str]) -> bool:
    return bool(names & {*_OF_THE_MOMENT, *_OF_THE_MACHINE, *_SEEDED_BY_THE_SYSTEM, "environ", "getenv"})


def _begins_run(function: ast.AST) -> bool:
    calls = (node for node in ast.walk(function) if isinstance(node, ast.Call) and _called(node) == "map")
    return "run" in names_in([function]) or any(call.keywords for call in calls)  # Python's `map` has none.


def _called(node: ast.Call) -> str:
    return str(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))


def _fields_of(node: ast.AST) -> list[tuple[str | None, ast.AST]]:
    if isinstance(node, ast.Dict):
        return [(text_in(key), value) for key, value in zip(node.keys, node.values, strict=True)]
    if not isinstance(node, ast.Call):
        return []
    option = node.args and _called(node) == "add_argument" and text_in(node.args[-1])
    return [(option.lstrip("-").replace("-", "_") if option else it.arg, it.value) for it in node.keywords]


def _is_source(node: ast.AST) -> bool:
    source: ast.AST
    if isinstance(node, ast.Call):
        is_unseeded = _called(node) in _SEEDED_BY_THE_SYSTEM and not (node.args or node.keywords)
        if is_unseeded or _called(node) in _OF_THE_MOMENT:
            return True
        source, key = node.func, next(iter(node.args), None)
    elif isinstance(node, ast.Subscript):
        source, key = node.value, node.slice
    else:
        return False
    return is_volatile_variable(text_in(key) or "") and bool(names_in([source]) & {"environ", "getenv"})
