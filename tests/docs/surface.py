"""Everything public, as text. `make api` writes it to public-api.txt.

Signatures leave out annotations, which name private types and read differently in each Python.
"""

import argparse
import ast
import enum
import functools
import inspect
import re
import textwrap
from importlib import import_module
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import click

import actorrt
from actorrt.cli.main import main
from actorrt.dashboard.api import Api
from actorrt.launch.flags import parse_flags

SNAPSHOT = Path(__file__).with_name("public-api.txt")
SOURCE = Path(actorrt.__file__).parent

PACKAGES = [
    "actorrt",
    "actorrt.tune",
    "actorrt.train",
    "actorrt.jobs",
    "actorrt.engines.spark",
    "actorrt.integrations",
    "actorrt.testing",
]
# These import a framework, so their source is read instead. Their methods are that framework's hooks.
ADAPTERS = ["actorrt.train.lightning", "actorrt.train.huggingface", "actorrt.testing.fixtures"]
# Users are handed these, and cannot import them.
HANDED_OUT = {
    "actorrt": [
        "actors.client.context.Context",
        "_options.Options",
        "actors.client.placement_groups.PlacementGroup",
    ],
    "actorrt.tune": ["tune.schedulers.base.ControllerView"],
    "actorrt.jobs": ["jobs.job.Status", "jobs.job.ReplicaStatus"],
    "actorrt.engines.spark": ["engines.spark.feed.Feed"],
    "actorrt.testing": ["testing.local_cluster.ClusterNode"],
}
# Users can import these, but only actorrt makes them.
MADE_BY_ACTORRT = {
    "ActorGroup",
    "ActorHandle",
    "ActorInfo",
    "Job",
    "NodeInfo",
    "ObjectRef",
    "Result",
    "Results",
    "macros",
}
PROTOCOLS = ["__aenter__", "__call__", "__fspath__", "__getitem__", "__iter__", "__len__", "__truediv__"]
NOT_IMPORTABLE = "class that is not importable"
PRIVATE_VARIABLES = {"ACTORRT_WANDB_PIPE", "ACTORRT_POD_IP"}


class Name(NamedTuple):
    heading: str  # Such as `async get(ref)`.
    note: str = ""
    members: tuple[str, ...] = ()


class Flag(NamedTuple):
    names: list[str]
    rest: str


class _Shown(str):
    __repr__ = str.__str__


def _signature(function, is_method=False):
    def plain(parameter):
        default = parameter.default
        if isinstance(default, enum.Enum):
            default = default.value
        elif inspect.isfunction(default) or repr(default) == "<factory>":
            default = _Shown("...")
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [*inspect.signature(function).parameters.values()][is_method:]
    return str(inspect.Signature([*map(plain, parameters)])).replace("'", '"')


def _function(name, function, is_method=False):
    return "async " * inspect.iscoroutinefunction(function) + name + _signature(function, is_method)


def _attributes_set_by(cls):
    tree = ast.parse(textwrap.dedent(inspect.getsource(cls)))
    stored = [
        node for node in ast.walk(tree) if isinstance(node, ast.Attribute) and type(node.ctx) is ast.Store
    ]
    return [node.attr for node in stored if ast.unparse(node.value) == "self"]


def _members(cls):
    members = set()
    for owner in [base for base in cls.__mro__ if base.__module__.startswith("actorrt")]:
        for name in {*vars(owner), *inspect.get_annotations(owner), *_attributes_set_by(owner)}:
            value = inspect.getattr_static(cls, name, None)
            if name in PROTOCOLS or not name.startswith("_"):
                is_function = inspect.isfunction(value) or isinstance(value, staticmethod | classmethod)
                members.add(
                    _function(name, getattr(cls, name), inspect.isfunction(value)) if is_function else name
                )
    return members


def is_called_by_users(value):
    if inspect.isclass(value) and issubclass(value, Exception | enum.Enum):
        return False
    handed_out = {path.rpartition(".")[2] for paths in HANDED_OUT.values() for path in paths}
    return value.__name__ not in MADE_BY_ACTORRT | handed_out


def _class(cls, exported):
    bases = [base for base in cls.__mro__[1:] if base in exported][:1]
    members = _members(cls).difference(*map(_members, bases))
    is_made_by_users = cls in exported and cls.__name__ not in MADE_BY_ACTORRT
    has_arguments = "__init__" in vars(cls) if issubclass(cls, Exception | enum.Enum) else True
    is_plain_enum = issubclass(cls, enum.Enum)
    heading = cls.__name__ + (
        _signature(cls) if is_made_by_users and has_arguments and not is_plain_enum else ""
    )
    note = "class" if cls in exported else NOT_IMPORTABLE
    note += "".join(f", a kind of {base.__name__}" for base in bases)
    return Name(heading, note, tuple(sorted(members, key=lambda member: member.removeprefix("async "))))


def _exports(package):
    module = import_module(package)
    values = {name: getattr(module, name) for name in (dir(module) if module is actorrt else module.__all__)}
    return {name: value for name, value in sorted(values.items()) if not inspect.ismodule(value)}


def _read_adapter(module):
    body = ast.parse((SOURCE.parent / f"{module.replace('.', '/')}.py").read_text()).body
    [exported] = [ast.literal_eval(node.value) for node in body if ast.unparse(node).startswith("__all__ =")]
    for node in [node for node in body if getattr(node, "name", None) in exported]:
        if isinstance(node, ast.ClassDef):
            given = [it.args for it in node.body if getattr(it, "name", None) == "__init__"]
            yield Name(f"{node.name}({''.join(map(ast.unparse, given)).partition(', ')[2]})", "class")
        elif node.decorator_list:
            yield Name(node.name, "fixture")
        else:
            yield Name(f"{node.name}({ast.unparse(node.args)})")


@functools.cache
def python_names():
    """By module."""
    exported = [value for package in PACKAGES for value in _exports(package).values()]
    names = {}
    for package in PACKAGES:
        names[package] = [
            _class(value, exported) if inspect.isclass(value) else Name(_function(name, value))
            for name, value in _exports(package).items()
        ]
        for module, _, name in (path.rpartition(".") for path in HANDED_OUT.get(package, [])):
            names[package].append(_class(getattr(import_module(f"actorrt.{module}"), name), exported))
    return names | {module: [*_read_adapter(module)] for module in ADAPTERS}


def import_paths():
    """By module, the dotted path of each public name."""
    paths = {}
    for module, names in python_names().items():
        exported = [
            name.heading.removeprefix("async ").partition("(")[0]
            for name in names
            if name.note != NOT_IMPORTABLE
        ]
        paths[module] = [f"{module}.{name}" for name in exported]
        paths[module] += [f"actorrt.{path}" for path in HANDED_OUT.get(module, [])]
    return paths


def commands():
    return sorted(name for name, command in main.commands.items() if not command.hidden)


def flags_of(command):
    if command == "launch":
        with mock.patch.object(argparse.ArgumentParser, "parse_args", lambda parser, _: parser._actions):
            actions = [action for action in parse_flags([]) if action.help != argparse.SUPPRESS]
        return [
            Flag(it.option_strings, "" if it.nargs == 0 else "VALUE") for it in actions if it.dest != "help"
        ]
    flags = []
    for parameter in main.commands[command].params:
        if isinstance(parameter, click.Option) and not parameter.hidden:
            value = "|".join(getattr(parameter.type, "choices", ["VALUE"])) + "..." * parameter.multiple
            flags.append(
                Flag([*parameter.opts, *parameter.secondary_opts], "" if parameter.is_flag else value)
            )
    return flags


def _usage(command):
    arguments = [it for it in main.commands[command].params if isinstance(it, click.Argument)]
    words = [(it.name.upper() + "..." * (it.nargs < 0), it.required) for it in arguments]
    return " ".join(
        ["actorrt", command, *(word if is_required else f"[{word}]" for word, is_required in words)]
    )


def routes():
    return sorted(f"{it.method} {re.sub(r':.*?}', '}', it.path)}" for it in Api(None, None).routes("/"))


def variables():
    found = {name for path in SOURCE.rglob("*.py") for name in re.findall(r"\bACTORRT_\w+", path.read_text())}
    return sorted(found - PRIVATE_VARIABLES)


def snapshot():
    lines = [
        "# What actorrt promises to keep. `make api` rewrites this file. Add to it, but take nothing away."
    ]
    for module, names in python_names().items():
        lines += ["", f"## {module}"]
        for name in names:
            lines += [
                name.heading + (name.note and f"  # {name.note}"),
                *(f"    {it}" for it in name.members),
            ]
    lines += ["", "## Commands"]
    for command in commands():
        flags = sorted(f"    {', '.join(flag.names)} {flag.rest}".rstrip() for flag in flags_of(command))
        lines += [_usage(command), *flags]
    return "\n".join([*lines, "", "## Dashboard", *routes(), "", "## Variables", *variables(), ""])


if __name__ == "__main__":
    SNAPSHOT.write_text(snapshot())
