"""Collects what a run keeps: the user's modules, the git commit and the libraries' versions."""

import contextlib
import os
import subprocess
import sys
from collections import deque
from collections.abc import Collection, Iterable

from actorrt.actors import scripts
from actorrt.actors.state import module_usage
from actorrt.actors.state.history import history
from actorrt.actors.state.sources import Sources
from actorrt.node import imports

BYTES_MAX = 16 << 20
FILES_MAX = 5000
_ENTRIES_MAX = 50_000  # Of all the folders that are listed.
_DATA_ENTRIES = 1000  # A folder with so many entries and no module among them holds data.
_NOT_MODULES = ("__pycache__", "node_modules", "actorrt")


class _Collector:
    def __init__(self) -> None:
        self.texts: dict[str, bytes] = {}
        self.left_out: list[str] = []
        self._bytes_left = BYTES_MAX
        self._entries_left = _ENTRIES_MAX

    def add_file(self, path: str) -> None:
        if path in self.texts:
            return
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            if os.fstat(file.fileno()).st_size > self._bytes_left or len(self.texts) >= FILES_MAX:
                self.left_out.append(path)
            else:
                self.texts[path] = file.read()
                self._bytes_left -= len(self.texts[path])

    def add_tree(self, top: str) -> None:
        queue = deque([top])
        while queue:
            if (path := queue.popleft()).endswith(".py"):
                self.add_file(path)
            else:
                queue += self.importable_in(path)

    def importable_in(self, folder: str) -> list[str]:
        found: list[str] = []
        has_module = False
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for count, entry in enumerate(entries):
                self._entries_left -= 1
                if entry.name in ("pyvenv.cfg", "conda-meta", "run.json") and folder not in sys.path:
                    return []
                if self._entries_left < 0 or (count > _DATA_ENTRIES and not has_module):
                    self.left_out.append(folder)
                    break
                if entry.name.endswith(".py"):
                    has_module = True
                    found.append(entry.path)
                elif entry.name.isidentifier() and entry.name not in _NOT_MODULES and entry.is_dir():
                    found.append(entry.path)
        return sorted(found)

    def add_mentioned(self, candidates: list[str], notes: bytes, *, guesses: bool) -> None:
        """Add those that the source so far names, until it names no more. The others are left out.

        With `guesses`, all are added if the source may import modules that it does not name.
        """
        read_count, is_dynamic = 0, False
        while text := b"\n".join([notes, *list(self.texts.values())[read_count:]]):
            read_count, notes = len(self.texts), b""
            is_dynamic = is_dynamic or (guesses and module_usage.imports_by_name(text))
            for path in list(candidates):
                name = os.fsencode(os.path.basename(path).removesuffix(".py"))
                if name == b"tests":  # It is often large, and the word is common.
                    is_wanted = any(_has_word(text, b"%s %s" % (it, name)) for it in (b"import", b"from"))
                else:
                    is_wanted = is_dynamic or _has_word(text, name)
                if is_wanted:
                    candidates.remove(path)
                    self.add_tree(path)
        self.left_out += [path for path in candidates if path not in self.texts]


def _has_word(text: bytes, word: bytes) -> bool:
    start = text.find(word)
    while start >= 0:
        around = text[start - 1 : start] + text[start + len(word) : start + len(word) + 1]
        if not any(chr(byte).isalnum() or byte == ord("_") for byte in around):
            return True
        start = text.find(word, start + 1)
    return False


def _file_of(module: str) -> list[str]:
    spec = imports.spec_of(module)
    is_source = spec and spec.origin and spec.origin.endswith(".py") and not imports.is_installed(spec)
    return [str(spec.origin)] if spec and is_source else []


def for_actor(used: Iterable[str]) -> Sources:
    """Collect the modules that an actor uses, so that a restart runs the code that it began with."""
    collector = _Collector()
    for path in (path for name in sorted(used) for path in _file_of(name)):
        collector.add_file(path)
    return Sources.of(collector.texts, collector.texts)


def for_run(used: Collection[str], command: Iterable[str] = ()) -> Sources:
    """The script, the modules that it has imported, and the modules and packages that those may yet import.

    For a run of a command, the files among its words stand in for the script.
    """
    collector, words = _Collector(), list(command)
    script = getattr(sys.modules["__main__"], "__file__", None)
    files = [os.path.abspath(word) for word in words or [script or ""] if _is_script(word)]
    likely = [*files, *(path for name in sorted(used) for path in _file_of(name))]
    loaded = [] if words else [*history.import_times]
    for path in [*likely, *(path for name in loaded for path in _file_of(name))]:
        collector.add_file(path)
    packages = [os.path.dirname(path) for path in collector.texts if path.endswith("/__init__.py")]
    roots = [os.path.abspath(it) for it in sys.path if isinstance(it, str)]
    roots = [it for it in dict.fromkeys(roots) if not imports.is_installed_file(os.path.join(it, "_"))]
    candidates = [path for root in roots for path in collector.importable_in(root)]
    notes = " ".join(words) if words else "" if script else module_usage.source_of("__main__")
    for package in packages:
        if os.path.dirname(package) not in packages:
            collector.add_tree(package)
    collector.add_mentioned(
        [path for path in candidates if path not in packages],
        os.fsencode(notes),
        guesses=not words or scripts.script_arguments(words) is not None,
    )
    folder = os.path.dirname(likely[0]) if likely else os.getcwd()
    description = {"git_commit": _git_commit(folder), "python": sys.version, "libraries": _libraries()}
    sources = Sources.of(collector.texts, likely, collector.left_out, description)
    tops = {name.partition(".")[0] for name in used}
    stems = (path.removesuffix(".py").removesuffix("/__init__") for name in tops for path in _file_of(name))
    return sources._replace(roots={name: root for root, name in map(os.path.split, stems) if name in tops})


def _is_script(path: str) -> bool:
    is_text = path.endswith((".py", ".sh")) and os.path.isfile(path)
    return is_text and not imports.is_installed_file(os.path.abspath(path))


def _git_commit(folder: str) -> str | None:
    with contextlib.suppress(OSError):
        asked = subprocess.run(["git", "-C", folder, "rev-parse", "HEAD"], capture_output=True, text=True)
        return None if asked.returncode else asked.stdout.strip()
    return None


def _libraries() -> dict[str, str]:
    """The installed versions, by the names of their metadata folders. `importlib.metadata` is slower."""
    versions: dict[str, str] = {}
    for folder in sys.path:
        if isinstance(folder, str) and imports.is_installed_file(os.path.join(folder, "_")):
            with contextlib.suppress(OSError):
                for entry in os.listdir(folder):
                    stem, suffix = os.path.splitext(entry)
                    if suffix in (".dist-info", ".egg-info") and "-" in stem:
                        versions.setdefault(*stem.split("-")[:2])
    return dict(sorted(versions.items()))
