"""An application: named roles that run together, and that can be written to a file and read from one."""

import dataclasses
import json
from typing import Self

from actorrt._util import config_file
from actorrt.jobs import documents
from actorrt.jobs.checks import check_application
from actorrt.jobs.specs import Role


@dataclasses.dataclass
class Application:
    """A named list of roles that run together. Run it with `jobs.submit`.

    Args:
        name: The application's name, from which each job's id is made.
        roles: The roles. You can add more with `of`.

    Example:
        ```python
        app = jobs.Application("hello").of(jobs.Role("greeter").runs("echo", "hi").on(jobs.Container(".")))
        print(app.to_yaml())
        ```
    """

    name: str
    roles: list[Role] = dataclasses.field(default_factory=list)

    def of(self, *roles: Role) -> Self:
        """Add roles, and return this application."""
        self.roles += roles
        return self

    def to_json(self) -> str:
        """Return the application as JSON text, which `actorrt submit` and `from_json` read."""
        check_application(self.name, self.roles)
        document = {"version": documents.FORMAT_VERSION, **dataclasses.asdict(self)}
        return json.dumps(document, indent=2, default=int) + "\n"

    def to_yaml(self) -> str:
        """Return the application as YAML text, which `actorrt submit` and `from_yaml` read."""
        return config_file.to_yaml([json.loads(self.to_json())])

    @staticmethod
    def from_json(text: str) -> "Application":
        """Read an application from JSON text. A mistake raises a `ValueError` that names the key."""
        return Application(*documents.read(config_file.parse_json(text, "The JSON", documents.KIND)))

    @staticmethod
    def from_yaml(text: str) -> "Application":
        """Read an application from YAML text. A mistake raises a `ValueError` that names the line."""
        return Application(*documents.read(config_file.parse_yaml(text, "The YAML", documents.KIND)))


def read_application(path: str) -> Application:
    parse = config_file.parse_json if path.lower().endswith(".json") else config_file.parse_yaml
    root = parse(config_file.read_bytes(path, documents.KIND), path, documents.KIND)
    return Application(*documents.read(root))
