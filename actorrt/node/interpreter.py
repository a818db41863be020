"""Starts a fresh interpreter that runs one function of actorrt."""

import os


def command(executable: str, module: str) -> list[str]:
    """Runs `module.main()`. The working directory stays off the path, where it could shadow our imports."""
    root = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    # This very copy of actorrt, even if it is not the installed one.
    ours = "sys.path.insert(0, sys.argv[1]); import actorrt; del sys.path[0]"
    code = f"import sys; {ours}; from {module} import main; main()"
    return [executable, "-P", "-c", code, root]
