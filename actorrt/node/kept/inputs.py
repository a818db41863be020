"""What a template has taken from its surroundings. It serves a later program only if none of that differs."""

import builtins
import contextlib
import genericpath
import glob
import io
import os
import pathlib
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from actorrt._util import linux
from actorrt.node import imports
from actorrt.node.kept.records import Reads
from actorrt.node.template.freshness import Stamp, stamp_of
from actorrt.node.template.preloaded import preloaded

# The loader, the interpreter, actorrt's own imports and GPU libraries read these where no recording sees it.
_UNSEEN_NAMES = ("HOME", "LANG", "LANGUAGE", "LOCPATH", "GCONV_PATH", "TZ", "TZDIR", "GLIBC_TUNABLES")
_UNSEEN_PREFIXES = (
    *("PYTHON", "_PYTHON", "LD_", "LC_", "MALLOC_", "OPENSSL_", "MSGPACK_"),
    *("CUDA_", "CUBLAS_", "CUDNN_", "NCCL_", "HIP_", "HSA_", "ROCR_", "GLOG_"),
)
_READS_OWN_PREFIX = {"tqdm"}  # Any other package that lists the variables may use all of them.
_NOT_FILES = ("/proc/", "/sys/", "/dev/")


class _WatchedOs:
    """Stands in for `os` within `os.path` and `pathlib`.

    `os.stat` itself must stay, since libraries look it up in `os.supports_fd` and its kin.
    """

    __slots__ = ("_on_stat",)

    def __init__(self, on_stat: Callable[[object], None]) -> None:
        self._on_stat = on_stat

    def __getattr__(self, name: str) -> Any:
        return getattr(os, name)

    def stat(self, path: Any, **keywords: Any) -> os.stat_result:
        self._on_stat(path)
        return os.stat(path, **keywords)


class Inputs:
    def __init__(self, given: Mapping[str, str]) -> None:
        """Call this before the first preload. `given` are the variables that the template started with."""
        self._names = {name for name, _ in given.items() ^ os.environ.items()} | _named_by_site_hooks()
        self._reads_argv = self._is_recording = False
        self._wanted: set[str] = set()  # The top-level modules that were looked for, if in vain.
        self._listings = {folder: _listing(folder) for folder in sys.path}
        loaded = (imports.variables_of(module).get("__file__") for module in list(sys.modules.values()))
        self._files: dict[str, Stamp] = {it: stamp_of(it) for it in (sys.executable, *filter(None, loaded))}
        self._existed: dict[str, bool] = {}  # The paths that imports looked for.
        self._plain_open = builtins.open

    def reads(self) -> Reads:
        names, prefixes = preloaded.used_variables()
        everything = [""] * bool(preloaded.scanners - _READS_OWN_PREFIX)
        return Reads(
            [*_UNSEEN_NAMES, *self._names, *names],
            [*_UNSEEN_PREFIXES, *prefixes, *everything],
            self._reads_argv,
        )

    def find_change(self) -> str | None:
        """What has changed on disk, apart from the preloaded modules, which `Freshness` watches."""
        for folder, listing in self._listings.items():
            self._listings[folder] = _listing(folder)
            changed = {entry.partition(".")[0] for entry in listing ^ self._listings[folder]}
            # A new package can change others, as a plug-in or as an optional import.
            if changed & self._wanted or (changed and imports.is_installed_file(os.path.join(folder, "_"))):
                return folder
        edited = (path for path, stamp in self._files.items() if stamp_of(path) != stamp)
        moved = (path for path, existed in self._existed.items() if os.path.exists(path) != existed)
        return next(edited, None) or next(moved, None) or linux.find_deleted_code()

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Note what the imports within depend on, apart from variables, which `preloaded` notes."""
        with self._watching_argv(), self._watching_reads(), self._watching_lookups():
            yield
        self._wanted.update(map(imports.package_of, imports.recorder.started))

    @contextlib.contextmanager
    def _watching_argv(self) -> Iterator[None]:
        argv = vars(sys).pop("argv")

        def read_missing(name: str) -> list[str]:
            if name != "argv":
                raise AttributeError(f"module 'sys' has no attribute {name!r}")
            # actorrt itself looks at them, to see whether an import changes a setting.
            self._reads_argv |= not sys._getframe(1).f_globals.get("__name__", "").startswith("actorrt.")
            return argv  # type: ignore[no-any-return]

        vars(sys)["__getattr__"] = read_missing
        try:
            yield
        finally:
            del vars(sys)["__getattr__"]
            self._reads_argv |= vars(sys).setdefault("argv", argv) is not argv

    @contextlib.contextmanager
    def _watching_reads(self) -> Iterator[None]:
        """Stamp the files that imports open, such as a library's config."""
        noting_open = self._open
        # A library may have wrapped `open`, before this or meanwhile.
        owners = [vars(it) for it in (builtins, io) if it.open is self._plain_open]
        for owner in owners:
            owner["open"] = noting_open
        self._is_recording = True
        try:
            yield
        finally:
            self._is_recording = False
            for owner in owners:
                if owner["open"] is noting_open:
                    owner["open"] = self._plain_open

    def _open(self, file: Any, mode: str = "r", *args: Any, **keywords: Any) -> Any:
        if self._is_recording and "r" in str(mode) and (path := _path_of(file)):
            self._files.setdefault(path, stamp_of(path))
        return self._plain_open(file, mode, *args, **keywords)

    @contextlib.contextmanager
    def _watching_lookups(self) -> Iterator[None]:
        """Note the paths that imports test for, such as a config that does not exist yet."""
        paths: set[str | None] = set()
        owners = [vars(genericpath), vars(sys.modules[pathlib.Path.__module__])]
        for owner in owners:
            owner["os"] = _WatchedOs(lambda path: paths.add(_path_of(path)))
        try:
            yield
        finally:
            for owner in owners:
                owner["os"] = os
        for path in filter(None, paths):  # Only now, since an import may create its cache's folder.
            self._existed.setdefault(path, os.path.exists(path))


def _path_of(file: Any) -> str | None:
    """None for a descriptor, a bad path, or a view of the kernel's that changes all the time."""
    try:
        path = os.path.abspath(os.fsdecode(file))
    except (OSError, TypeError):
        return None
    return None if path.startswith(_NOT_FILES) or "\0" in path else path


def _listing(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder)) - {"__pycache__"}
    except OSError:
        return set()


def _named_by_site_hooks() -> set[str]:
    """The variables that `.pth` files and `sitecustomize` may have read, before any recording began."""
    paths = [path for folder in sys.path for path in glob.glob(f"{glob.escape(folder)}/*.pth")]
    hooks = (imports.spec_of(name) for name in ("sitecustomize", "usercustomize"))
    names = set()
    for path in [*filter(imports.is_installed_file, paths), *(it.origin for it in hooks if it and it.origin)]:
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            names.update(re.findall(r"""["'](\w+)["']""", file.read()))
    return names
