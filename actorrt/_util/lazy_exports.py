"""Lets a package import each of its public names on first use."""

import sys
from importlib import import_module

from actorrt._util.startup import collector_paused


def export_lazily(
    package: str, names_by_module: dict[str, list[str]], packages: tuple[str, ...] = ()
) -> None:
    """Give the package its `__all__`, `__dir__` and `__getattr__`. Module names are relative to it."""
    variables = vars(sys.modules[package])
    module_of = {name: module for module, names in names_by_module.items() for name in names}
    public = sorted([*module_of, *packages])

    def __getattr__(name: str) -> object:
        if name not in public:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with collector_paused():
            module = import_module(f"{package}.{module_of.get(name, name)}")
        return variables.setdefault(name, module if name in packages else getattr(module, name))

    variables.update(__all__=public[:], __dir__=public.copy, __getattr__=__getattr__)
