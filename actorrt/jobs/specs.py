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
    """Placeholders that actorrt fills in, in a role's entry point, arguments and environment variables.

    Double the dollar sign, as in `$${app_id}`, to get the literal text.

    Attributes:
        app_id: The job's id, which is new for each submission.
        img_root: The absolute path of the role's image.
        replica_id: The replica's number in its role, from 0.
    """

    app_id = "${app_id}"
    img_root = "${img_root}"
    replica_id = "${replica_id}"


class RetryPolicy(StrEnum):
    """What restarts when a replica fails.

    Attributes:
        APPLICATION: Every replica of every role restarts. `max_retries` counts the role's failures.
        REPLICA: Only the failed replica restarts. `max_retries` counts each replica's failures.
    """

    APPLICATION = "APPLICATION"
    REPLICA = "REPLICA"


@dataclass
class Resource:
    """The resources that one replica reserves.

    Args:
        cpu: The number of CPUs, which may be a fraction.
        gpu: The number of GPUs. On Kubernetes, a fraction takes a whole GPU.
        memMB: Memory in MiB. With 0, no memory is reserved.

    Example:
        ```python
        jobs.Container(".").require(jobs.Resource(cpu=4, gpu=1, memMB=8192))
        ```
    """

    cpu: float = 1
    gpu: float = 0
    memMB: int = 0


@dataclass
class Container:
    """Where a role's replicas run, and what each one reserves.

    Args:
        image: A folder, which becomes the working directory. On Kubernetes it is a container image, unless
            it starts with `.`, `/` or `~`.
        resources: A `Resource` for each engine, by the engine's name. "default" covers all other engines.
        port_map: The container's ports by name. Only Kubernetes uses them.

    Example:
        ```python
        jobs.Container(".").require(jobs.Resource(cpu=2)).ports(tensorboard=6006)
        ```
    """

    image: str
    resources: dict[str, Resource] = field(default_factory=dict)
    port_map: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.image = _as_text("The image", self.image)
        if isinstance(self.resources, Resource):
            self.resources = {DEFAULT: self.resources}

    def require(self, resource: Resource, engine: str = DEFAULT) -> Self:
        """Set what each replica reserves on an engine, and return this container."""
        self.resources[engine] = resource
        return self

    def ports(self, /, **named: int) -> Self:
        """Add ports by name, and return this container."""
        self.port_map.update(named)
        return self


@dataclass
class Role:
    """One command that runs as some number of replicas.

    Args:
        name: The role's name, made of letters, digits, `_`, `-` and `.`.
        entrypoint: A file in the image, or a program on `PATH`. `python` is the interpreter that runs
            actorrt, which also runs any `.py` file.
        args: The command's arguments. No shell interprets them, but `jobs.macros` are filled in.
        env: Environment variables to add.
        container: The image and resources of each replica.
        num_replicas: How many copies of the command run.
        max_retries: How many failures to retry, or -1 for no limit.
        retry_policy: What restarts when a replica fails.

    Example:
        ```python
        reader = jobs.Role("reader").runs("read.py", "--shard", jobs.macros.replica_id, LEVEL="info")
        reader.on(jobs.Container(".")).replicas(4).with_retry_policy("REPLICA", 3)
        ```
    """

    name: str
    entrypoint: str = ""
    args: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    container: Container | None = None
    num_replicas: int = 1
    max_retries: int = 0
    retry_policy: RetryPolicy = RetryPolicy.APPLICATION

    def runs(self, entrypoint: Word, /, *args: Word, **env: Word) -> Self:
        """Set the command, add the keywords as environment variables, and return this role."""
        self.entrypoint = _as_text("The entry point", entrypoint)
        self.args = [_as_text("An argument", word) for word in args]
        self.env.update({name: _as_text(f"The variable {name}", value) for name, value in env.items()})
        return self

    def on(self, container: Container) -> Self:
        """Set the container, and return this role."""
        self.container = container
        return self

    def replicas(self, count: int) -> Self:
        """Set the number of replicas, and return this role."""
        self.num_replicas = count
        return self

    def with_retry_policy(self, policy: RetryPolicy | str, max_retries: int) -> Self:
        """Set what restarts after a failure and how often, and return this role."""
        self.retry_policy, self.max_retries = retry_policy_of(policy), max_retries
        return self


class ElasticRole(Role):
    """A `Role` that runs its script under a launcher. Each replica is one of the launcher's agents.

    The command is `python -m LAUNCHER FLAGS SCRIPT ARGS`. `--rdzv_id` defaults to the job's id, and `--role`
    to the role's name. `--rdzv_backend` defaults to `actorrt`, or to `etcd` for another launcher.

    Args:
        name: The role's name.
        launcher: The launcher's module, such as "torch.distributed.run".
        **flags: The launcher's flags. True gives a flag with no value, and False leaves the flag out.

    Example:
        ```python
        trainer = jobs.ElasticRole("trainer", nnodes=2, nproc_per_node=4, max_restarts=3)
        trainer.runs("train.py", "--lr", 0.1).on(jobs.Container(".")).replicas(2)
        ```
    """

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
        """Set the script, its arguments and its environment variables, and return this role.

        A relative path is relative to the image. With the flag `module=True`, give a module's name.
        """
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
