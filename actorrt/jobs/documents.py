"""Reads an application from JSON or YAML, with the fields of the dataclasses as keys."""

import dataclasses
from collections.abc import Collection
from typing import Any

from actorrt._util.config_file import SWITCHES, Entry, FileKind
from actorrt.jobs import checks
from actorrt.jobs.specs import DEFAULT, Container, ElasticRole, Resource, Role, retry_policy_of
from actorrt.runs.arguments import whole_number

FORMAT_VERSION = 1

KIND = FileKind("An application", "`name` and `roles`", ValueError)
_ROLE_KEYS = [*(field.name for field in dataclasses.fields(Role)), "elastic"]
_CONTAINER_KEYS = [field.name for field in dataclasses.fields(Container)]
_RESOURCE_KEYS = [field.name for field in dataclasses.fields(Resource)]


def _fields(entry: Entry, valid: Collection[str], *required: str) -> dict[str, Entry]:
    fields = entry.given(valid)
    for name in required:
        if name not in fields:
            raise entry.error(f"`{name}` is missing here. See `actorrt submit --help` for an example.")
    return fields


def _whole(entry: Entry, least: int) -> int:
    with entry.checking():
        return whole_number(entry.name, entry.number(), least)


def _name(entry: Entry) -> str:
    name = entry.text()
    with entry.checking():
        checks.check_name("A name", name)
    return name


def read(root: Entry) -> tuple[str, list[Role]]:
    """An application's name and roles."""
    # Before the keys are checked, since a later version may have others.
    if (version := root.given().get("version")) and _whole(version, 1) > FORMAT_VERSION:
        raise version.error(f"this actorrt reads versions up to {FORMAT_VERSION}. Upgrade actorrt.")
    fields = _fields(root, ("version", "name", "roles"), "name", "roles")
    name, roles, places = _name(fields["name"]), [], dict[str, str]()
    if not (fields["roles"].is_list and fields["roles"].items()):
        raise fields["roles"].error("roles must be a list of one or more. Begin each with `- name: ...`.")
    for item in fields["roles"].items():
        role = _role(item)
        if role.name in places:
            raise item.error(f"the role on {places[role.name]} is named {role.name!r} too. Rename one.")
        places[role.name] = item.place
        roles.append(role)
    with fields["roles"].checking():
        checks.check_application(name, roles)
    return name, roles


def _role(entry: Entry) -> Role:
    fields = _fields(entry, _ROLE_KEYS, "name", "entrypoint", "container")
    name, elastic = _name(fields["name"]), entry.fields().get("elastic")
    role = Role(name) if elastic is None else _elastic_role(name, elastic)
    args = _args(fields["args"]) if "args" in fields else []
    role.runs(fields["entrypoint"].text(), *args, **(_env(fields["env"]) if "env" in fields else {}))
    if field := fields.get("num_replicas"):
        role.num_replicas = _whole(field, 1)
    if field := fields.get("max_retries"):
        role.max_retries = _whole(field, -1)
    if field := fields.get("retry_policy"):
        with field.checking():
            role.retry_policy = retry_policy_of(field.text())
    return role.on(_container(fields["container"]))


def _elastic_role(name: str, entry: Entry) -> ElasticRole:
    flags: dict[str, Any] = {}
    for flag, field in ({} if entry.is_null else entry.given()).items():
        if flag.startswith("-") or flag == "name":
            raise field.error(f"{flag!r} cannot be here. Name the launcher's flags without leading dashes.")
        flags[flag] = field.text() if flag == "launcher" else SWITCHES.get(field.text().lower(), field.text())
    return ElasticRole(name, **flags)


def _args(entry: Entry) -> list[str]:
    if not entry.is_list:
        raise entry.error("args must be a list of words, such as [--epochs, 3]. No shell splits them.")
    return [item.text() for item in entry.items()]


def _env(entry: Entry) -> dict[str, str]:
    env = {}
    for name, field in entry.fields().items():
        env[name] = field.text()
        with field.checking():
            checks.check_variable(name, env[name])
    return env


def _container(entry: Entry) -> Container:
    if not entry.is_mapping:
        raise entry.error("container must hold `key: value` pairs, such as {image: .}.")
    fields = _fields(entry, _CONTAINER_KEYS, "image")
    container = Container(fields["image"].text())
    if resources := fields.get("resources"):
        by_engine = resources.given()
        if not all(field.is_mapping for field in by_engine.values()):
            by_engine = {DEFAULT: resources}
        for engine, field in by_engine.items():
            with field.checking():
                checks.check_name("An engine's name", engine)
            container.require(_resource(field), engine)
    for name, field in (fields["port_map"].given() if "port_map" in fields else {}).items():
        container.port_map[name] = field.number()
        with field.checking():
            checks.check_port(name, container.port_map[name])
    return container


def _resource(entry: Entry) -> Resource:
    amounts = {}
    for name, field in entry.given(_RESOURCE_KEYS).items():
        amounts[name] = field.number()
        with field.checking():
            checks.check_amount(name, amounts[name])
    return Resource(**amounts)
