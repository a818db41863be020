"""The parts of an application: plain dataclasses, whose builders change them and return them."""

import dataclasses
import os
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

DEFAULT = "default"  # The key of the resources for every engine that has none of its own.
OWN_LAUNCHER = "actorrt.launch"

Word = str | int | float | os.PathLike[str]


class macros:
    """Placeholders for a role's entry point, arguments and variables."""

    app_id = "${app_id}"
    img_root = "${img_root}"
    replica_id = "${replica_id}"


class RetryPolicy(StrEnum):
    """What starts again when a replica fails."""

    APPLICATION = "APPLICATION"
    REPLICA = "REPLICA"


@dataclass
class Resource:
    """What one replica reserves. A `memMB` of 0 reserves no memory."""

    cpu: float = 1
    gpu: float = 0
    memMB: int = 0


@dataclass
class Container:
    """`resources` are by engine, with "default" for the rest. Except on Kubernetes, `image` is a folder."""

    image: str
    resources: dict[str, Resource] = field(default_factory=dict)
    port_map: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.image = _as_text("The image", self.image)
        if isinstance(self.resources, Resource):
            self.resources = {DEFAULT: self.resources}

    def require(self, resource: Resource, engine: str = DEFAULT) -> Self:
        self.resources[engine] = resource
        return self

    def ports(self, /, **named: int) -> Self:
        self.port_map.update(named)
        return self


@dataclass
class Role:
    """One command, run as `num_replicas` processes."""

    name: str
    entrypoint: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    container: Container | None = None
    num_replicas: int = 1
    max_retries: int = 0
    retry_policy: RetryPolicy = RetryPolicy.APPLICATION

    def runs(self, entrypoint: Word, /, *args: Word, **env: Word) -> Self:
        self.entrypoint = _as_text("The entry point", entrypoint)
        self.args = [_as_text("An argument", word) for word in args]
        self.env.update({name: _as_text(f"The variable {name}", value) for name, value in env.items()})
        return self

    def on(self, container: Container) -> Self:
        self.container = container
        return self

    def replicas(self, count: int) -> Self:
        self.num_replicas = count
        return self

    def with_retry_policy(self, policy: RetryPolicy | str, max_retries: int) -> Self:
        self.retry_policy, self.max_retries = retry_policy_of(policy), max_retries
        return self


class ElasticRole(Role):
    """Builds a `Role` whose replicas are a launcher's agents, and adds no field to it."""

    def __init__(self, name: str, *, launcher: str = OWN_LAUNCHER, **flags: Word | bool) -> None:
        words = ["-m", launcher]
        for flag, value in flags.items():
            if value is not False:
                words += [f"--{flag}", *([] if value is True else [_as_text(f"The flag {flag}", value)])]
        given = {flag.replace("-", "_"): value for flag, value in flags.items()}
        backend = "actorrt" if launcher == OWN_LAUNCHER else "etcd"
        for flag, value in {"rdzv_backend": backend, "rdzv_id": macros.app_id, "role": name}.items():
            words += [] if flag in given else [f"--{flag}", value]
        super().__init__(name)
        self._launcher_words = words
        self._runs_module = given.get("module") is True

    def runs(self, entrypoint: Word, /, *args: Word, **env: Word) -> Self:
        script = _as_text("The script", entrypoint)
        if not (self._runs_module or script.startswith(macros.img_root)):
            script = os.path.join(macros.img_root, script)  # Which keeps an absolute path as it is.
        return super().runs("python", *self._launcher_words, script, *args, **env)

    def __eq__(self, other: object) -> bool:
        """Compare as a `Role`, which is what it becomes when it is read back from a file."""
        return isinstance(other, Role) and dataclasses.astuple(self) == dataclasses.astuple(other)


def retry_policy_of(value: object) -> RetryPolicy:
    try:
        return RetryPolicy(str(value).strip().upper())
    except ValueError:
        raise ValueError(f"retry_policy must be APPLICATION or REPLICA, not {value!r}.") from None


def _as_text(what: str, value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise TypeError(f"{what} must be text, a number or a path, not {value!r}.")
    return str(value)
