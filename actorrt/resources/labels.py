"""The syntax of node labels."""

import re

RESERVED_PREFIX = "actorrt.io/"
NODE_ID_LABEL = f"{RESERVED_PREFIX}node-id"

_NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_PREFIX = r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
_NAME_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"


def check_key(key: object) -> None:
    if not isinstance(key, str) or not re.fullmatch(f"({_PREFIX}/)?{_NAME}", key):
        raise ValueError(
            f"The label key {key!r} is not valid. A key is [prefix/]name; a name is {_NAME_RULE}."
        )


def check_value(key: str, value: str, hint: str = "") -> None:
    if value and not re.fullmatch(_NAME, value):
        raise ValueError(
            f"The value {value!r} of label {key!r} is not valid. {hint}A value is empty, or {_NAME_RULE}."
        )
