import dataclasses
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from actorrt import jobs
from actorrt.jobs import Application, Container, ElasticRole, Resource, RetryPolicy, Role, macros
from actorrt.jobs.replicas import replicas_of

FILE = """\
name: digits
roles:
  - name: trainer
    entrypoint: train.py
    args: [--lr, 1e-4, no, 007]
    env: {SEED: 010}
    num_replicas: 2
    retry_policy: replica
    container:
      image: .
      resources: {cpu: 2, memMB: 512}
      port_map: {board: 8080}
"""


def elastic_app():
    container = Container("image", resources={"default": Resource(1, 0, 512)}).ports(board=8080)
    role = ElasticRole("t", nnodes="2:4").runs("train.py", "--lr", 0.1, X="1").on(container).replicas(3)
    return Application("app").of(role.with_retry_policy("REPLICA", 2))


def test_an_elastic_role_builds_another_launchers_command():
    role = ElasticRole(
        "t", launcher="torchelastic.distributed.launch", nnodes="2:4", max_restarts=3, no_python=True
    ).runs("/bin/echo", "hi", X="1")
    assert (role.entrypoint, role.env) == ("python", {"X": "1"})
    assert " ".join(role.args) == (
        "-m torchelastic.distributed.launch --nnodes 2:4 --max_restarts 3 --no_python "
        "--rdzv_backend etcd --rdzv_id ${app_id} --role t /bin/echo hi"
    )


DEFAULTS = "--rdzv_backend actorrt --rdzv_id ${app_id} --role t"


@pytest.mark.parametrize(
    ("flags", "script", "expected"),
    [
        ({"no_python": False}, "a.py", DEFAULTS + " ${img_root}/a.py"),
        ({}, f"{macros.img_root}/a.py", DEFAULTS + " ${img_root}/a.py"),
        ({"module": True}, "pkg.a", f"--module {DEFAULTS} pkg.a"),
        ({"max_restarts": 0}, "/a", f"--max_restarts 0 {DEFAULTS} /a"),
        (
            {"role": "r", "rdzv-id": 7, "rdzv_backend": "zeus"},
            "/a",
            "--role r --rdzv-id 7 --rdzv_backend zeus /a",
        ),
    ],
)
def test_an_elastic_role_adds_only_what_is_missing(flags, script, expected):
    role = ElasticRole("t", **flags).runs("earlier.py", "x").runs(script)
    assert role.args == ["-m", "actorrt.launch", *expected.split()]


def test_asdict_of_an_elastic_role_rebuilds_a_role():
    [elastic] = elastic_app().roles
    fields = json.loads(json.dumps(dataclasses.asdict(elastic)))
    container = fields.pop("container")
    container["resources"] = {engine: Resource(**it) for engine, it in container["resources"].items()}
    role = Role(**fields, container=Container(**container))
    assert role == elastic == role
    assert dataclasses.asdict(role) == dataclasses.asdict(elastic)


@given(
    st.lists(st.text(st.characters(min_codepoint=1)) | st.sampled_from(["null", "1e3", "\u2013x", "a: b"]))
)
def test_any_text_survives_json_and_yaml(words):
    app = elastic_app()
    app.of(
        Role("r").runs("null", *words, **{f"V{i}": word for i, word in enumerate(words)}).on(Container("~"))
    )
    assert Application.from_yaml(app.to_yaml()) == app
    assert Application.from_json(app.to_json()) == app
    assert Application.from_json(json.dumps(dataclasses.asdict(app), indent="\t", ensure_ascii=False)) == app


def test_a_file_is_read_as_it_was_typed():
    container = Container(".", Resource(cpu=2, memMB=512)).ports(board=8080)
    role = Role("trainer").runs("train.py", "--lr", "1e-4", "no", "007", SEED="010").on(container).replicas(2)
    assert Application.from_yaml(FILE) == Application("digits").of(
        role.with_retry_policy(RetryPolicy.REPLICA, 0)
    )


def test_a_file_can_ask_for_the_launcher():
    [role] = Application.from_yaml(FILE + "    elastic: {nnodes: 1:2, no_python: yes, tee: false}\n").roles
    assert role.args[:-4] == ElasticRole("trainer", nnodes="1:2", no_python=True).runs("train.py").args


@pytest.mark.parametrize(
    ("old", "new", "line", "advice"),
    [
        ("num_replicas", "replicas", 7, "Did you mean 'num_replicas'?"),
        ("replicas: 2", "replicas: 0", 7, "at least 1"),
        ("replica\n", "never\n", 8, "APPLICATION or REPLICA"),
        ("512", "4GB", 11, "number of MiB"),
        ("cpu: 2", "gpu: 1.5", 11, "fraction never spans"),
        ("cpu: 2", "cpus: 2", 11, "Did you mean 'cpu'?"),
        ("8080", "80800", 12, "at most 65535"),
        ("[--lr, 1e-4, no, 007]", "--lr 1", 5, "list of words"),
        ("007]", "${app_id}]", 5, "in quotes"),
        ("SEED", "ACTORRT_TOKEN", 6, "Remove it"),
        ("    entrypoint: train.py\n", "", 3, "`entrypoint` is missing"),
        ("name: digits", "version: 2\nnew: 1", 1, "Upgrade"),
        ("name: trainer", "name: a/b", 3, "letters, digits"),
    ],
)
def test_a_mistake_names_its_line_and_fix(old, new, line, advice):
    with pytest.raises(ValueError, match=f"^The YAML, line {line}: (?!The YAML).*{re.escape(advice)}"):
        Application.from_yaml(FILE.replace(old, new))


def test_macros_are_filled_once_and_other_text_is_kept():
    words = ["${app_id}/${replica_id}", "${HOME} $$ $${app_id}"]
    app = Application("a").of(Role("r").runs("x", *words, R=macros.img_root).on(Container(".")).replicas(2))
    assert replicas_of(app, "id", "local")[1].command("/${app_id}") == (
        ["x", "id/1", "${HOME} $$ ${app_id}"],
        {"R": "/${app_id}"},
    )


def test_an_engine_prefers_its_own_resources():
    app = elastic_app()
    app.roles[0].container.require(Resource(cpu=8), "big")
    assert [replicas_of(app, "id", engine)[0].resource.cpu for engine in ("local", "big")] == [1, 8]


@pytest.mark.parametrize(
    ("roles", "engine", "message"),
    [
        ([], "local", "has no roles"),
        ([Role("r").runs("true")], "local", "no container"),
        ([Role("r").on(Container("."))], "local", "no entry point"),
        ([Role("r").runs("true").on(Container(".")).replicas(0)], "local", "Role 'r': num_replicas"),
        ([Role("r").runs("true").on(Container("."))] * 2, "local", "Two roles"),
        ([Role("r").runs("true").on(Container("."))], "cloud", "no engine 'cloud'. Choose from: local"),
    ],
)
async def test_submit_refuses(roles, engine, message):
    with pytest.raises(ValueError, match=message):
        await jobs.submit(Application("a").of(*roles), engine)
