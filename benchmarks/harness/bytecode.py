"""Gives every system its bytecode caches before anything is timed."""

import compileall
import sysconfig
import warnings

from benchmarks.harness.sandbox import REPOSITORY


def compile_sources() -> None:
    """An editable install has no caches, and some installers write none for the peers either."""
    with warnings.catch_warnings(action="ignore"):
        for folder in (REPOSITORY / "actorrt", REPOSITORY / "benchmarks", sysconfig.get_path("purelib")):
            # Packages ship files for other Python versions, which do not compile and are never imported.
            compileall.compile_dir(folder, quiet=2)
