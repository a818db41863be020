"""Keeping the variables that `-o` gives off this process's command line, which every user can read."""

import json
import os
import re
import sys
from typing import Any

from actorrt.cli.flags import parse_options

_CARRIER = "_ACTORRT_PRIVATE_OPTIONS"
_HOLDS_VALUES = re.compile(r"-*(env(\.[^=]*)?=|export=.*=)", re.DOTALL)
_HIDDEN = "<hidden>"


def parse_privately(words: tuple[str, ...]) -> dict[str, Any]:
    """Parse `-o` options. `env.NAME` with no value takes this process's variable of that name.

    If the command line holds a variable's value, the process first starts again with that option in its
    environment, so call this before anything else is done.
    """
    options = parse_options(words)
    if carried := os.environ.pop(_CARRIER, None):
        options |= json.loads(carried)
    else:
        _restart_without([word for word in words if _HOLDS_VALUES.match(word)])
    for key, value in options.items():
        if key.startswith("env.") and value is True:
            if (name := key.removeprefix("env.")) not in os.environ:
                raise ValueError(f"-o {key} passes on your variable {name}, which is not set. Export it.")
            options[key] = os.environ[name]
    return options


def _restart_without(words: list[str]) -> None:
    arguments = sys.orig_argv[1:]
    for word in words:
        for index, argument in enumerate(arguments):
            flag = argument.removesuffix(word)  # As in -oKEY=VALUE, or nothing.
            if flag != argument and re.fullmatch(r"(-m?o|--option=)?", flag):
                arguments[index] = f"{flag}{word.partition('=')[0]}={_HIDDEN}"
                break
    if arguments != sys.orig_argv[1:]:  # They are the same if another program has called the command.
        env = {**os.environ, _CARRIER: json.dumps(parse_options(tuple(words)))}
        os.execve(sys.executable, [sys.executable, *arguments], env)
