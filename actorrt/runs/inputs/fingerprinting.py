"""Takes a run's fingerprint in its caller."""

import ast
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from actorrt.actors import scripts
from actorrt.actors.state import module_usage, refusals, values
from actorrt.actors.state.history import history
from actorrt.actors.state.sources import Archive, PinnedSources, Sources
from actorrt.node import imports
from actorrt.runs.inputs import syntax, volatile
from actorrt.runs.inputs.hashing import Hasher
from actorrt.runs.inputs.parts import OF_SOURCE, Fingerprint

_IMPORTS_BY_NAME = module_usage.IMPORTS_BY_NAME | {"locate"}  # That is pydoc's.
_FINDS_BY_NAME = frozenset({"getattr", "globals", "vars", "eval", "__dict__"})
_SETTINGS_THAT_COMPUTE = ("torch", "jax", "decimal", "sklearn", "absl")
_ONLY_SHOWN = ("PRINT_OPTS", "warn always", "sharing", "anomaly")


def take(
    sources: Sources | None,
    function: Any,
    given: Mapping[str, tuple[object, str | None]],
    data: Mapping[str, Any] | None,
) -> Fingerprint:
    """`given` are the run's other inputs by name, each with the words that show it, if any."""
    assert sources is not None
    words = getattr(function, "_command_words", None)
    script = None if words else getattr(sys.modules["__main__"], "__file__", None)
    hasher = Hasher(_project_folder(script))
    hasher.volatile = {} if words else _volatile_in_script()
    for name, (value, shown) in given.items():
        hasher.add(name, value, shown)
    for name, value in (data or {}).items():
        hasher.add(f"data[{name!r}]", value)
    modules = _Modules(hasher, PinnedSources(sources).archive)
    if words:
        hasher.add("the command", (function.line, function.patterns))
        modules.add_command(words)
    else:
        hasher.add("Python", version := "{}.{}".format(*sys.version_info), version)  # Its bytecode differs.
        for name, value in getattr(function, "_compared_parts", {"the function": function}).items():
            hasher.add(name, value)
    modules.add_used()
    if not words:
        _add_changes(hasher, modules.parsed)
    named = hasher.names if hasher.names & {"environ", "getenv"} else set()
    for name in sorted({*named, *getattr(function, "fixed_variables", ())} & os.environ.keys()):
        if not volatile.is_volatile_variable(name):
            hasher.add(f"${name}", os.environ[name])
    return hasher.parts


def _project_folder(script: str | None) -> str:
    """What moves when the project does: the script's repository, or else its folder."""
    start = folder = os.path.dirname(os.path.abspath(script or "_"))
    while not os.path.exists(os.path.join(folder, ".git")):
        if folder == (folder := os.path.dirname(folder)):
            return start
    return folder


def _volatile_in_script() -> volatile.Volatile:
    cells = vars(sys.modules["__main__"]).get("_ih") or [module_usage.source_of("__main__")]
    return volatile.find([statement for cell in cells for statement in syntax.parse(cell)])


def _add_changes(hasher: Hasher, used: Mapping[str, syntax.Module]) -> None:
    """What the program has set in those modules, and the settings that change what libraries compute."""
    changes: dict[str, object] = {}
    for step in history.steps_until_now(None):
        for key, value in step.changes:
            if step.kind == "module" and step.module in used:
                names = [it for _, it in key if isinstance(it, str)]
                attribute = next(it for way, it in reversed(key) if way == values.ATTRIBUTE)
                if all(hasher.counts(it, value) for it in names) and not refusals.is_filled_on_demand(
                    step.module, attribute
                ):
                    changes[values.describe(step.module, key)] = value
            elif step.kind == "settings" and key[0] in _SETTINGS_THAT_COMPUTE:
                is_used = key[0] != "absl" or key[1] in hasher.names
                if is_used and not any(word in str(key[1]) for word in _ONLY_SHOWN):
                    changes[f"{key[0]}'s {key[1]}"] = (
                        value[0] if key[0] == "absl" and value is not values.ABSENT else value
                    )
    for name, value in changes.items():
        hasher.add(name, value)


class _Modules:
    """The user's own modules that a run uses, loaded or not, definition by definition."""

    def __init__(self, hasher: Hasher, archive: Archive) -> None:
        self.parsed: dict[str, syntax.Module] = {}
        self._hasher = hasher
        self._archive = archive
        self._packages: dict[str, str] = {}
        self._tried: set[str] = set()
        self._roots = [os.path.join(os.path.abspath(it), "") for it in sys.path if isinstance(it, str)]

    def add_command(self, words: list[str]) -> None:
        arguments = scripts.script_arguments(words)
        if arguments and arguments[0] == "-m":
            for name in (arguments[1], f"{arguments[1]}.__main__"):
                self._add_module(name, is_script=True)
        for path in map(os.path.abspath, words):
            if path in self._archive.extents:
                (self._add_python_script if path.endswith(".py") else self._add_shell_script)(path)

    def _add_python_script(self, path: str) -> None:
        self._add_source(os.path.basename(path).removesuffix(".py"), path, is_script=True)

    def _add_shell_script(self, path: str) -> None:
        """With the Python scripts that it names."""
        lines = [line.strip() for line in self._archive.read(path).splitlines()]
        self._hasher.add(os.path.basename(path), [it for it in lines if it and not it.startswith(b"#")])
        for other in self._archive.extents:
            if other.endswith(".py") and any(os.fsencode(os.path.basename(other)) in it for it in lines):
                self._add_python_script(other)

    def add_used(self) -> None:
        """Until what has been added names nothing more."""
        hasher, count = self._hasher, -1
        while count != (count := len(hasher.parts) + len(self.parsed)):
            for name in sorted(hasher.modules):
                self._add_module(name)
            if hasher.names & _IMPORTS_BY_NAME:  # Then any word may be a module's name.
                for name in self._modules_among(hasher.names):
                    self._add_module(name)
            for module_name, module in list(self.parsed.items()):
                for name, statements in module.functions.items():
                    if name in hasher.names or hasher.names & _FINDS_BY_NAME:
                        self._add_part(f"{module_name}.{name}", module_name, statements)

    def _modules_among(self, words: set[str]) -> list[str]:
        stems = (path.removesuffix(".py").removesuffix("/__init__") for path in self._archive.extents)
        names = (
            stem[len(root) :].split("/") for stem in stems for root in self._roots if stem.startswith(root)
        )
        return sorted(".".join(name) for name in names if words.issuperset(name))

    def _path_of(self, name: str) -> str | None:
        if spec := imports.spec_of(name):
            return spec.origin if spec.origin in self._archive.extents else None
        stems = (root + name.replace(".", "/") for root in self._roots)
        paths = (path for stem in stems for path in (f"{stem}/__init__.py", f"{stem}.py"))
        return next((path for path in paths if path in self._archive.extents), None)

    def _add_module(self, name: str, *, is_script: bool = False) -> None:
        if name in self._tried or name in ("", "__main__") or name in sys.stdlib_module_names:
            return
        self._tried.add(name)
        self._add_module(name.rpartition(".")[0])
        if path := self._path_of(name):
            self._add_source(name, path, is_script=is_script)

    def _add_source(self, name: str, path: str, *, is_script: bool) -> None:
        statements = syntax.parse(self._archive.read(path))
        module = self.parsed[name] = syntax.split(statements, is_script=is_script)
        self._packages[name] = name if path.endswith("/__init__.py") else name.rpartition(".")[0]
        self._add_part(f"the top level of {name}", name, module.others)
        for definition, lines in module.classes.items():
            self._add_part(f"{name}.{definition}", name, lines)
        if name in sys.modules and not is_script and (outside := syntax.read_from_outside(module)):
            self._hasher.volatile = volatile.find(statements) | self._hasher.volatile
            variables = vars(sys.modules[name])
            for variable in sorted(outside & variables.keys()):
                if self._hasher.counts(variable, variables[variable]):
                    self._hasher.add(f"{name}.{variable}", variables[variable])

    def _add_part(self, part: str, module: str, statements: Iterable[ast.stmt]) -> None:
        if part not in self._hasher.parts:
            statements = list(statements)
            self._hasher.add(part, "\n".join(map(syntax.text_of, statements)).encode(errors="surrogatepass"))
            self._hasher.parts[part][0] = f"{OF_SOURCE}{self._hasher.parts[part][0]}"
            self._hasher.names |= syntax.names_in(statements)
            self._hasher.modules.update(syntax.imports_in(statements, self._packages[module]))
