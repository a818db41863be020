"""The Kubernetes engine's options, from `-o` flags or from a cluster file."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from actorrt._util.config_file import FileKind, parse_yaml, suggest
from actorrt.wire.auth.tokens import TOKEN_VARIABLE

_PORT_MAX = 65535
_DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


@dataclass(frozen=True, kw_only=True)
class KubernetesOptions:
    image: str = ""
    namespace: str = ""
    context: str = ""
    python: str = "python"
    working_dir: str = ""
    gpu_resource: str = "nvidia.com/gpu"
    grace: int = 60
    retries: int = 3
    ttl: int = 600
    env: dict[str, str] = field(default_factory=dict)
    ports: dict[str, int] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    volumes: dict[str, dict[str, Any]] = field(default_factory=dict)  # Sources, by where they are mounted.
    pod: dict[str, Any] = field(default_factory=dict)
    tolerations: list[dict[str, Any]] = field(default_factory=list)


def settings_of(*layers: Mapping[str, Any]) -> KubernetesOptions:
    """Check and merge options. Later layers win, entry by entry, and `env.A=1` is one entry of `env`."""
    found: dict[str, Any] = {}
    for key, value in (item for layer in layers for item in layer.items()):
        name, is_entry, entry = key.partition(".")
        name = name.replace("-", "_")
        if name in _ENTRIES:
            entries = {entry: value} if is_entry else _structure(name, value, dict, f"{name}.NAME=VALUE")
            for inner, given in entries.items():
                found.setdefault(name, {})[str(inner)] = _ENTRIES[name](f"{name}.{inner}", given)
        elif name in _VALUES and not is_entry:
            found[name] = _VALUES[name](name, value)
        else:
            raise ValueError(
                f"The Kubernetes engine has no option {key!r}. {suggest(name, [*_VALUES, *_ENTRIES])}"
            )
    return KubernetesOptions(**found)


def _text(what: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or "\0" in str(value):
        raise ValueError(f"The option {what} needs text, not {value!r}. In a file, put it in quotes.")
    return str(value)


def _whole(what: str, value: Any) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", str(value)):
        raise ValueError(f"The option {what} must be a whole number, 0 or more, not {value!r}.")
    return int(value)


def _loaded(what: str, value: Any) -> Any:
    if not isinstance(value, str) or not value.strip():
        return value
    return parse_yaml(value, f"The option {what}", FileKind("It", "a value", ValueError)).option()


def _structure(what: str, value: Any, kind: type, example: str) -> Any:
    if not isinstance(loaded := _loaded(what, value), kind):
        raise ValueError(f"The option {what} cannot be {value!r}. Write it like {example}.")
    return loaded


def _namespace(what: str, value: Any) -> str:
    if not _DNS_LABEL.fullmatch(name := _text(what, value)):
        raise ValueError(f"The namespace {name!r} is not valid. Use only lower-case letters, digits and '-'.")
    return name


def _variable(what: str, value: Any) -> str:
    if what == f"env.{TOKEN_VARIABLE}":
        raise ValueError(f"{what} cannot be set. Remove it: pods get the submitter's token from a Secret.")
    return _text(what, value)


def _port(what: str, value: Any) -> int:
    if not 0 < (port := _whole(what, value)) <= _PORT_MAX:
        raise ValueError(f"The option {what} must be from 1 to {_PORT_MAX}, not {port}.")
    return port


def _volume(what: str, value: Any) -> Any:
    if not what.startswith("volumes./"):
        raise ValueError(f"The option {what} must name an absolute path, as in volumes./data=my-claim.")
    if isinstance(value, str) and not value.lstrip().startswith("{"):
        return {"persistentVolumeClaim": {"claimName": value}}
    return _structure(what, value, dict, "my-claim, or '{nfs: {server: files, path: /}}'")


def _tolerations(what: str, value: Any) -> Any:
    return _structure(what, value, list, "'[{key: spot, operator: Exists}]'")


def _pod_field(what: str, value: Any) -> Any:
    if (name := what.partition(".")[2]) in ("containers", "volumes", "restartPolicy", "subdomain"):
        raise ValueError(f"The engine sets a pod's {name} itself. Remove the option {what}.")
    return _loaded(what, value)


_Check = Callable[[str, Any], Any]
_VALUES: dict[str, _Check] = {
    **dict.fromkeys(("image", "context", "python", "working_dir", "gpu_resource"), _text),
    **dict.fromkeys(("grace", "retries", "ttl"), _whole),
    "namespace": _namespace,
    "tolerations": _tolerations,
}
_ENTRIES: dict[str, _Check] = {
    "env": _variable,
    "ports": _port,
    "node_selector": _text,
    "volumes": _volume,
    "pod": _pod_field,
}
