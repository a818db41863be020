"""Starts a fresh interpreter that runs one function of actorrt."""

import os
import sys
from collections.abc import Sequence


def own_flags() -> list[str]:
    """The flags of this interpreter that change what code does. Those of `-W` travel as warning filters."""
    counts = {"O": sys.flags.optimize, "b": sys.flags.bytes_warning, "E": sys.flags.ignore_environment}
    counts |= {"s": sys.flags.no_user_site, "B": sys.flags.dont_write_bytecode}
    options = [name if value is True else f"{name}={value}" for name, value in sys._xoptions.items()]
    return [
        *(f"-{letter * count}" for letter, count in counts.items() if count),
        *(f"-X{option}" for option in options if not option.startswith("importtime")),
    ]


def command(executable: str, module: str, flags: Sequence[str] = ()) -> list[str]:
    """Runs `module.main()`. The working directory stays off the path, where it could shadow our imports."""
    root = os.path.abspath(os.path.join(__file__, *4 * [os.pardir]))
    # This very copy of actorrt, even if it is not the installed one.
    ours = "sys.path.insert(0, sys.argv[1]); import actorrt; del sys.path[0]"
    # Nothing that is imported here becomes garbage, and forks share the pages of what is frozen.
    code = (
        f"import gc, sys; gc.disable(); {ours}; from {module} import main; gc.freeze(); gc.enable(); main()"
    )
    return [executable, *flags, "-P", "-c", code, root]
