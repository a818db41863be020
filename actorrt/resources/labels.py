"""Node labels. Flags, files and arguments all end in `check_labels`, so they accept and refuse alike."""

import logging
import os
import re
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

logger = logging.getLogger("actorrt")

RESERVED_PREFIX = "actorrt.io/"
NODE_ID_LABEL = f"{RESERVED_PREFIX}node-id"
AGENT_LABEL = f"{RESERVED_PREFIX}launch-agent"  # The node comes and goes with a launcher's agent.
SPARK_DRIVER_LABEL = f"{RESERVED_PREFIX}spark-driver"
SPARK_EXECUTOR_LABEL = f"{RESERVED_PREFIX}spark-executor"  # Its number in the barrier stage.
SPARK_SHARE_LABEL = f"{RESERVED_PREFIX}spark-share"  # Where the rows for its task are.
FILE_BYTES_MAX = 1 << 16

_NAME = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"
_PREFIX = r"[A-Za-z0-9]([A-Za-z0-9.-]{0,251}[A-Za-z0-9])?"
_NAME_RULE = "at most 63 letters, digits, '-', '_' or '.', with a letter or digit at each end"
_NOT_A_PAIR = "Label string is not a key-value pair"

_NODE_VARIABLES = {
    "market-type": "ACTORRT_NODE_MARKET_TYPE",
    "node-group": "ACTORRT_NODE_TYPE_NAME",
    "availability-region": "ACTORRT_NODE_REGION",
    "availability-zone": "ACTORRT_NODE_ZONE",
}
TPU_VARIABLES = {
    "tpu-slice-name": "TPU_NAME",
    "tpu-worker-id": "TPU_WORKER_ID",
    "tpu-topology": "TPU_TOPOLOGY",
    "tpu-pod-type": "TPU_ACCELERATOR_TYPE",
}


def check_key(key: object) -> None:
    if not isinstance(key, str) or not re.fullmatch(f"({_PREFIX}/)?{_NAME}", key):
        raise ValueError(
            f"The label key {key!r:.300} is not valid. A key is [prefix/]name; a name is {_NAME_RULE}."
        )


def check_value(key: str, value: str, hint: str = "") -> None:
    if value and not re.fullmatch(_NAME, value):
        raise ValueError(
            f"The value {value!r:.300} of label {key!r} is not valid. "
            f"{hint}A value is empty, or {_NAME_RULE}."
        )


def _refusal(cause: object, where: str = "") -> ValueError:
    return ValueError(f"{_NOT_A_PAIR}. {where}{cause}")


def check_labels(entries: Iterable[tuple[Any, Any, str]]) -> dict[str, str]:
    """Each entry is a key, a value, and words for where they stand."""
    labels: dict[str, str] = {}
    for key, value, where in entries:
        if isinstance(key, str) and key.lower().startswith(RESERVED_PREFIX):
            raise ValueError(
                f"{_NOT_A_PAIR} that you may set. {where}The prefix {RESERVED_PREFIX} of {key!r} is reserved "
                "for the labels that actorrt sets itself. Choose another."
            )
        try:
            check_key(key)
            if not isinstance(value, str):
                raise ValueError(
                    f"The value of {key!r} is {reprlib.repr(value)}, which is not a string. Put it in quotes."
                )
            check_value(key, value)
            if key in labels:
                raise ValueError(f"The key {key!r} is given twice. Give it once.")
        except ValueError as error:
            raise _refusal(error, where) from None
        labels[key] = value
    return labels


def parse_labels(labels: Mapping[str, str] | str | None) -> dict[str, str]:
    """From a dict, from `a=b,c=d`, or from a JSON object."""
    if labels is None or isinstance(labels, Mapping):
        return check_labels((key, value, "") for key, value in (labels or {}).items())
    if not isinstance(labels, str):
        raise TypeError(f"labels must be a dict such as {{'region': 'us'}}, not {labels!r}.")
    if labels.lstrip().startswith("{"):
        return check_labels((key, value, "") for key, value in _json_pairs(labels))
    entries = []
    for item in filter(str.strip, labels.split(",")):
        if item.count("=") != 1:
            raise _refusal(f"{item.strip()!r} needs exactly one '='. Write a=b,c=d or a JSON object.")
        key, value = item.split("=")
        entries.append((key.strip(), value.strip(), ""))
    return check_labels(entries)


def _json_pairs(text: str) -> list[tuple[str, Any]]:
    import json

    try:
        pairs: list[tuple[str, Any]] = json.loads(text, object_pairs_hook=list)  # A dict would hide repeats.
    except (ValueError, RecursionError) as error:
        hint = """In a shell, put it in single quotes: '{"a": "b"}'."""
        raise _refusal(f"{text[:200]!r} is not valid JSON: {error}. {hint}") from None
    return pairs


def read_labels_file(path: str | os.PathLike[str]) -> dict[str, str]:
    """From a YAML map, whose scalars are taken as written: `1.10`, `no` and `007` stay those strings."""
    from actorrt._util.config_file import FileKind, read_yaml  # ruamel.yaml is slow to import.

    try:
        root = read_yaml(path, FileKind("A labels file", "", _refusal, FILE_BYTES_MAX))
    except OSError as error:
        raise ValueError(f"Cannot read the labels file {path}: {error.strerror}.") from None
    if not root.is_mapping:
        raise root.error("there must be one `key: value` on each line, with a space after the colon.")
    entries = []
    for key, entry in root.fields().items():
        if entry.is_mapping or entry.is_list:
            raise entry.error("A label is one string, not a list or a map. Check the indentation.")
        entries.append((key, entry.text(), f"{path}, {entry.place}: "))
    return check_labels(entries)


def default_labels(env: Mapping[str, str], accelerator_type: str | None, has_tpu: bool) -> dict[str, str]:
    """The labels that follow from the node's variables and devices. No metadata service is asked."""
    labels = {f"{RESERVED_PREFIX}accelerator-type": accelerator_type} if accelerator_type else {}
    for name, variable in {**_NODE_VARIABLES, **(TPU_VARIABLES if has_tpu else {})}.items():
        if value := env.get(variable, "").strip():
            try:
                check_value(RESERVED_PREFIX + name, value)
            except ValueError as error:
                logger.warning("%s is ignored. %s", variable, error)
            else:
                labels[RESERVED_PREFIX + name] = value
    return labels
