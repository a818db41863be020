"""What a template's modules did as they were imported: what each imported, and which variables it used."""

import contextlib
import ctypes
import importlib
import itertools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec
from typing import TYPE_CHECKING, Any, NamedTuple

from actorrt.node.env import assignments
from actorrt.node.import_hooks import Statement, watch_statements
from actorrt.node.imports import absolute_name, is_library, package_of

if TYPE_CHECKING:
    from actorrt.node.template.side_effects import PackageChange, SideEffects

# Native code reads these where no recording sees it. Any package may bring one of the libraries that do.
_SHARED_PREFIXES = (
    *("OMP_", "GOMP_", "KMP_", "MKL_", "OPENBLAS_", "GOTO_", "BLIS_", "DNNL_", "ONEDNN_", "RAYON_"),
)
# A package's native code may also read the variables that begin with its name, or with these.
_OTHER_PREFIXES = {
    "numpy": ("NPY_",),
    "torch": ("PYTORCH_", "ATEN_", "C10_"),
    "tensorflow": ("TF_", "XLA_"),
    "jaxlib": ("JAX_", "TF_", "XLA_"),
    "torch_xla": ("TF_", "XLA_"),
    "pyarrow": ("ARROW_",),
}
# numpy, scikit-learn, torch and Lightning set these on import. No result depends on them.
_ROUTINE_VARIABLES = {
    *("OPENBLAS_MAIN_FREE", "GOTOBLAS_MAIN_FREE", "KMP_DUPLICATE_LIB_OK", "KMP_INIT_AT_FORK"),
    *("TORCHINDUCTOR_CACHE_DIR", "PYTORCH_NVML_BASED_CUDA_CHECK"),
}


class _Write(NamedTuple):
    variable: str
    value: str | None
    module: str
    is_change: bool


def _reach(starts: Iterable[str], edges: Mapping[str, set[str]], known: set[str]) -> set[str]:
    found = set(starts) - known
    queue = list(found)
    for name in queue:
        new = edges.get(name, set()) - found - known
        found.update(new)
        queue.extend(new)
    return found


class Preloaded:
    """The variables that a module sets are taken back, and are set again where that module is imported."""

    def __init__(self) -> None:
        self.statements: dict[str, list[Statement]] = {}  # By module.
        self.readers: dict[str, set[str]] = {}  # By variable.
        self.native: set[str] = set()
        self.scanners: set[str] = set()  # The packages that have listed the variables.
        self.has_libraries = False
        self._prefix_readers: dict[str, set[str]] = {}
        self._writes: list[_Write] = []
        self._writes_behind: dict[str, set[int]] = {}  # By package: those that its imports have led to.
        self._imports: dict[str, set[str]] = {}  # Seldom needed, so it is worked out on demand.
        self._replayed: set[int] = set()
        self._loading: list[str] = []
        self._writes_seen: dict[str, frozenset[int]] = {}  # By module: those in force when it was loaded.
        self._random_users: dict[str, str] = {}
        self._changes: list[PackageChange] = []
        self._contested: list[tuple[int, set[str]]] = []  # Each write that other packages' modules read.

    @property
    def has_side_effects(self) -> bool:
        return bool(self._random_users or self._changes or self._contested)

    # Questions

    def named_by(self, statement: Statement) -> list[str]:
        """The preloaded modules that an import names, or else their nearest preloaded parent."""
        name, fromlist, level, package = statement
        name = absolute_name(name, level, str(package))
        children = [child for item in fromlist or () if (child := f"{name}.{item}") in self.statements]
        while name and name not in self.statements:
            name = name.rpartition(".")[0]
        return [name, *children] if name else children

    def _graph(self) -> dict[str, set[str]]:
        if not self._imports:
            for module, statements in self.statements.items():
                parent: Statement = (module.rpartition(".")[0], None, 0, None)
                self._imports[module] = set[str]().union(*map(self.named_by, [parent, *statements]))
        return self._imports

    def imported_with(self, modules: Iterable[str], apart_from: set[str] | None = None) -> set[str]:
        """The modules, and all that importing them imports."""
        return _reach(modules, self._graph(), apart_from or set())

    def importers_of(self, modules: Iterable[str]) -> set[str]:
        """The modules, and all whose import leads to one of them."""
        importers: dict[str, set[str]] = {}
        for importer, imported in self._graph().items():
            for name in imported:
                importers.setdefault(name, set()).add(importer)
        return _reach(modules, importers, set())

    def readers_of(self, variable: str) -> set[str]:
        """The modules whose import has read the variable, or may have."""
        if variable == assignments.ANY:
            return set[str]().union(*self.readers.values(), *self._prefix_readers.values())
        unseen = [found for prefix, found in self._prefix_readers.items() if variable.startswith(prefix)]
        return set(self.readers.get(variable, ())).union(*unseen)

    def used_variables(self) -> tuple[set[str], list[str]]:
        """The variables that any import has read or set, and the prefixes of those that one may have read."""
        return {*self.readers, *(write.variable for write in self._writes)}, list(self._prefix_readers)

    def other_readers_of(self, variable: str, package: str) -> set[str]:
        """The modules outside the package that a change of the variable by that package can affect."""
        readers = set() if variable in _ROUTINE_VARIABLES else self.readers_of(variable)
        return {name for name in readers if package_of(name) != package}

    def find_unsuitable(self, preload: Sequence[str], env: Mapping[str, str]) -> tuple[str, set[str]] | None:
        """Why some modules must not be preloaded for a worker, and which."""
        found = [*self._find_too_early(preload, env), *self._find_side_effects(preload)]
        return (found[0][0], self.importers_of(set[str]().union(*(it[1] for it in found)))) if found else None

    def _find_side_effects(self, preload: Sequence[str]) -> Iterator[tuple[str, set[str]]]:
        """The modules with side effects.

        One that changes others may stay if the worker is sure to import it.
        """
        for module, deed in self._random_users.items():
            yield f"{module} {deed} on import, so it is not preloaded", {module}
        modules = assignments.modules_of(preload)
        certain = self.imported_with(modules) if self._changes or self._contested else set()
        for root, what, authors in self._changes:
            if root not in certain:
                yield f"{root} changes {what} on import, so it is not preloaded", set(authors) - certain
        for index, readers in self._contested:
            variable, _, writer, _ = self._writes[index]
            if writer not in certain:
                yield f"{writer} sets {variable} for other libraries, so it is not preloaded", {writer}
                continue
            setters = self.importers_of([writer])
            earlier = self.imported_with(modules[: min(map(modules.index, setters.intersection(modules)))])
            if missed := {it for it in readers - earlier if index not in self._writes_seen.get(it, ())}:
                yield f"{writer} sets {variable}, which {package_of(min(missed))} reads on import", missed

    def _find_too_early(
        self, preload: Sequence[str], env: Mapping[str, str]
    ) -> Iterator[tuple[str, set[str]]]:
        """The modules that a worker must import itself, after it has set a variable."""
        late: dict[str, set[str]] = {}
        first = None
        for assignment in map(assignments.decode, filter(assignments.is_assignment, preload)):
            name = assignment.name
            readers = (
                self.readers_of(name) if assignment.may_change(env.get(name, os.environ.get(name))) else set()
            )
            if readers and not assignment.is_first:
                first = self._imported_first(preload) if first is None else first
                readers -= first
            if readers:
                late.setdefault(name, set()).update(readers)
        for name, readers in late.items():
            packages = set(map(package_of, readers))
            library = min(packages - sys.stdlib_module_names or packages)
            yield (
                f"it sets {'variables' if name == assignments.ANY else name} and then imports {library}",
                readers,
            )

    def _imported_first(self, preload: Sequence[str]) -> set[str]:
        leading = itertools.takewhile(lambda entry: not assignments.is_assignment(entry), preload)
        return self.imported_with([*leading, *[name for name in preload if package_of(name) == "actorrt"]])

    def replay_writes(self, module: str) -> None:
        """Set the variables that importing the module's package would have set by now."""
        if indexes := self._writes_behind.get(package_of(module)):
            for index in sorted(indexes - self._replayed):
                self._replayed.add(index)
                _set_variable(*self._writes[index][:2])
            self._depend_on(indexes)

    # Recording

    @contextlib.contextmanager
    def recording(self, effects: "SideEffects") -> Iterator[None]:
        before, plain = dict(os.environ), type(os.environ)
        machinery: Any = importlib._bootstrap
        load, open_library = machinery._find_and_load, vars(ctypes)["_dlopen"]

        def load_on_stack(name: str, *args: Any) -> Any:
            if name in sys.modules:
                return load(name, *args)
            on_import((name, None, 0, None))
            self.statements.setdefault(name, [])
            self._loading.append(name)
            try:
                with effects.loading(name):
                    return load(name, *args)
            finally:
                self._loading.pop()
                if self._replayed:
                    self._writes_seen[name] = frozenset(self._replayed)

        def on_import(statement: Statement) -> None:
            self._on_import(statement)
            if not statement[2]:
                effects.on_import(statement[0])

        def open_and_note(path: Any, *args: Any) -> Any:
            library = open_library(path, *args)
            if self._loading and path and os.path.isabs(path):  # Not one of the system's.
                self._add_native(self._loading[-1])
            return library

        stop_watching = watch_statements(on_import)
        machinery._find_and_load, vars(ctypes)["_dlopen"] = load_on_stack, open_and_note
        os.environ.__class__ = self._recording_class(plain)
        try:
            yield
        finally:
            os.environ.__class__ = plain
            machinery._find_and_load, vars(ctypes)["_dlopen"] = load, open_library
            stop_watching()
            for name in {name for name, _ in before.items() ^ os.environ.items()}:
                _set_variable(name, before.get(name))
            self._replayed.clear()
            self._imports = {}

    def add(
        self, specs: Iterable[ModuleSpec], changes: "list[PackageChange]", random_users: dict[str, str]
    ) -> None:
        """Take in what one batch of imports has loaded and done."""
        self._changes += changes
        self._random_users = random_users
        for spec in specs:
            self.has_libraries = self.has_libraries or is_library(spec.name)
            if isinstance(spec.loader, ExtensionFileLoader):
                self._add_native(spec.name)
        self._contested = []
        for index, write in enumerate(self._writes):
            if write.is_change and (
                readers := self.other_readers_of(write.variable, package_of(write.module))
            ):
                readers -= self.importers_of([write.module])  # They get its value in any process.
                self._contested += [(index, readers)] if readers else []

    def add_native_read(self, variable: str) -> None:
        """Note that native code has read the variable, in whichever module."""
        self.readers.setdefault(variable, set()).update(self._prefix_readers.get(_SHARED_PREFIXES[0], ()))

    def _recording_class(self, plain: Any) -> type:
        def read(environ: object, key: str) -> Any:
            if sys._getframe(1).f_code.co_name != "__iter__":  # Not by `items()`, which `scan` sees.
                self._on_read(key)
            return plain.__getitem__(environ, key)

        def scan(environ: object) -> Any:
            if self._loading:  # As tqdm does, to find the variables that begin with its name.
                self.scanners.add(package_of(self._loading[-1]))
                self._add_prefixes(self._loading[-1], [f"{package_of(self._loading[-1]).upper()}_"])
            return plain.__iter__(environ)

        def write(environ: object, key: str, value: str) -> None:
            is_change = vars(environ)["_data"].get(os.fsencode(key)) != os.fsencode(value)
            plain.__setitem__(environ, key, value)
            self._on_write(key, value, is_change)

        def delete(environ: object, key: str) -> None:
            plain.__delitem__(environ, key)
            self._on_write(key, None, True)

        methods = {"__getitem__": read, "__iter__": scan, "__setitem__": write, "__delitem__": delete}
        return type(plain.__name__, (plain,), methods)

    def _on_import(self, statement: Statement) -> None:
        if self._loading:
            self.statements[self._loading[-1]].append(statement)
        if not statement[2] and statement[0].partition(".")[0] in self._writes_behind:
            self.replay_writes(statement[0])

    def _depend_on(self, indexes: set[int]) -> None:
        """The imports that are under way have led to these writes."""
        if self._loading and not indexes <= self._writes_behind.get(package_of(self._loading[-1]), set()):
            for package in set(map(package_of, self._loading)):
                self._writes_behind.setdefault(package, set()).update(indexes)

    def _on_read(self, key: str) -> None:
        if not self._loading or not isinstance(key, str):
            return
        module = self._loading[-1]
        self.readers.setdefault(key, set()).add(module)
        # It has seen another package's value, as with `setdefault`, so it needs that one in a worker too.
        self._depend_on({index for index in self._replayed if self._writes[index].variable == key})

    def _on_write(self, key: str, value: str | None, is_change: bool) -> None:
        if self._loading and sys._getframe(2).f_code is not _set_variable.__code__:
            self._replayed.add(index := len(self._writes))
            self._writes.append(_Write(key, value, self._loading[-1], is_change))
            self._depend_on({index})

    def _add_native(self, module: str) -> None:
        if is_library(module):
            package = package_of(module)
            self.native.add(package)
            own = f"{package.strip('_').upper()}_"
            self._add_prefixes(module, [own, *_OTHER_PREFIXES.get(package, ()), *_SHARED_PREFIXES])

    def _add_prefixes(self, module: str, prefixes: Iterable[str]) -> None:
        for prefix in prefixes:
            self._prefix_readers.setdefault(prefix, set()).add(module)


def _set_variable(name: str, value: str | None) -> None:
    if value is not None:
        os.environ[name] = value
    else:
        with contextlib.suppress(KeyError):
            del os.environ[name]


preloaded = Preloaded()
