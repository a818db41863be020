"""An application as every engine takes it: one plain record for each replica."""

import copy
import re
from typing import NamedTuple

from actorrt.jobs.application import Application
from actorrt.jobs.specs import DEFAULT, Resource, RetryPolicy, retry_policy_of

_MACRO = re.compile(r"\$(\$?)\{(app_id|img_root|replica_id)\}")
OWN_CONTAINER = ""  # The image of a replica whose node runs in it.


class Replica(NamedTuple):
    app_id: str
    role: str
    number: int
    words: list[str]
    env: dict[str, str]
    image: str
    resource: Resource
    ports: dict[str, int]
    max_retries: int
    retry_policy: RetryPolicy

    @property
    def label(self) -> str:
        return f"{self.role} {self.number}"

    def command(self, img_root: str) -> tuple[list[str], dict[str, str]]:
        """Its words and variables. One pass fills in the macros, so no value is taken for one."""
        values = {"app_id": self.app_id, "img_root": img_root, "replica_id": str(self.number)}

        def fill(text: str) -> str:
            return _MACRO.sub(lambda macro: macro[0][1:] if macro[1] else values[macro[2]], text)

        return [fill(word) for word in self.words], {name: fill(text) for name, text in self.env.items()}


def role_resource(role: str) -> str:
    """Name the resource by which a replica claims a node that an engine has started for its role."""
    return f"role:{role}"


def replicas_of(app: Application, app_id: str, engine: str) -> list[Replica]:
    """List the replicas of a checked application. They share nothing with it, so it may be changed."""
    replicas = []
    for role in app.roles:
        assert role.container is not None
        resources = {name.lower(): resource for name, resource in role.container.resources.items()}
        first = Replica(
            app_id=app_id,
            role=role.name,
            number=0,
            words=[role.entrypoint, *role.args],
            env=dict(role.env),
            image=role.container.image,
            resource=copy.copy(resources.get(engine) or resources.get(DEFAULT) or Resource()),
            ports=dict(role.container.port_map),
            max_retries=role.max_retries,
            retry_policy=retry_policy_of(role.retry_policy),
        )
        replicas += [first._replace(number=number) for number in range(role.num_replicas)]
    return replicas
