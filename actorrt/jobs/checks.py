"""What makes an application fit to run. A file's reader applies the same checks, value by value."""

import math
import re
from collections.abc import Mapping

from actorrt.jobs.specs import Container, Resource, Role, retry_policy_of
from actorrt.resources.quantities import request_bundle
from actorrt.runs.arguments import PROCESSES_MAX, whole_number
from actorrt.wire.auth.tokens import TOKEN_VARIABLE

_NAME = re.compile(r"\w[\w.-]*")
_PORT_MAX = 65535
_EXAMPLE = "Role('trainer').runs('train.py').on(Container('.'))"


def check_name(what: str, name: object) -> None:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ValueError(f"{what} must be made of letters, digits, '_', '-' and '.', not {name!r}.")


def check_text(what: str, text: object) -> None:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be text, not {text!r}.")
    if "\0" in text:
        raise ValueError(f"{what} holds a NUL character. Remove it.")


def check_variable(name: str, value: object) -> None:
    check_name("A variable's name", name)
    check_text(f"The variable {name}", value)
    if name == TOKEN_VARIABLE:
        raise ValueError(f"{name} would be stored with the job. Remove it: replicas are given the token.")


def check_port(name: str, port: object) -> None:
    check_name("A port's name", name)
    if whole_number(f"The port {name}", port, 1) > _PORT_MAX:
        raise ValueError(f"The port {name} must be at most {_PORT_MAX}, not {port}.")


def check_amount(name: str, amount: object) -> None:
    """Check one field of a `Resource`."""
    if isinstance(amount, bool) or not isinstance(amount, int | float):
        unit = " of MiB, such as 4096" if name == "memMB" else ", such as 2 or 0.5"
        raise TypeError(f"{name} must be a number{unit}, not {amount!r}.")
    if not 0 <= amount < math.inf:
        raise ValueError(f"{name} must be 0 or more, and finite, not {amount!r}.")
    if name == "memMB":
        whole_number(name, amount)
    else:
        request_bundle(None, None, {name.upper(): amount})


def check_application(name: str, roles: list[Role]) -> None:
    check_name("An application's name", name)
    if not roles:
        raise ValueError(f"The application {name!r} has no roles. Add some, as in .of({_EXAMPLE}).")
    names = set()
    for role in roles:
        if not isinstance(role, Role):
            raise TypeError(f"A role must be like {_EXAMPLE}, not {role!r}.")
        check_name("A role's name", role.name)
        if role.name in names:
            raise ValueError(f"Two roles are named {role.name!r}. Rename one.")
        names.add(role.name)
        try:
            _check_role(role)
        except (TypeError, ValueError) as error:
            raise type(error)(f"Role {role.name!r}: {error}") from None
    whole_number("The sum of num_replicas", sum(role.num_replicas for role in roles), 1, PROCESSES_MAX)


def _check_role(role: Role) -> None:
    if not role.entrypoint:
        raise ValueError("it has no entry point. Add .runs('program', *args).")
    if not isinstance(role.args, list | tuple):
        raise TypeError(f"args must be a list of words, not {role.args!r}.")
    for word in (role.entrypoint, *role.args):
        check_text("A word of the command", word)
    for name, value in _mapping("env", role.env).items():
        check_variable(name, value)
    whole_number("num_replicas", role.num_replicas, 1)
    whole_number("max_retries", role.max_retries, -1)
    retry_policy_of(role.retry_policy)
    if not isinstance(role.container, Container):
        raise ValueError("it has no container. Add .on(Container(image)); locally, an image is a folder.")
    _check_container(role.container)


def _check_container(container: Container) -> None:
    check_text("The image", container.image)
    if not container.image:
        raise ValueError("the image is empty. For the current folder, write '.'.")
    for name, port in _mapping("port_map", container.port_map).items():
        check_port(name, port)
    for engine, resource in _mapping("resources", container.resources).items():
        check_name("An engine's name", engine)
        if not isinstance(resource, Resource):
            raise TypeError(f"resources must be like {{'default': Resource(cpu=1)}}, not {resource!r}.")
        for name, amount in vars(resource).items():
            check_amount(name, amount)


def _mapping(what: str, value: object) -> Mapping[str, object]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{what} must be a dict, not {value!r}.")
    return value
