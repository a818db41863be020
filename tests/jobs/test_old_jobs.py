"""A job's folder and an application's file, as version 1 wrote them."""

import json
from pathlib import Path

from actorrt.jobs import Application, Container, Resource, Role, macros
from tests.support import cli

VERSION_1 = Path(__file__).parent / "runs" / "version-1"


def test_a_job_of_version_1_opens():
    """Its trainer failed once, which restarted everything, and then it was cancelled."""
    shown = json.loads(cli("show", "--json", VERSION_1).stdout)
    assert (shown["kind"], shown["state"]) == ("job", "cancelled")
    assert [group["label"] for group in shown["groups"]] == ["reader 0", "reader 1", "trainer 0"]
    assert [(it["group"], it["generation"], it["ending"]) for it in shown["attempts"]] == [
        (0, 0, "finished"),
        (1, 0, "finished"),
        (2, 0, "failed"),
        (0, 1, "finished"),
        (1, 1, "finished"),
        (2, 1, "interrupted"),
    ]
    assert all(shown["started"] < it["started"] < it["running"] < it["ended"] for it in shown["attempts"])
    [error] = shown["errors"]
    assert (error["type"], error["message"]) == ("CommandFailed", "exited with code 3.")


def test_its_logs_are_read():
    assert cli("logs", VERSION_1).stdout.splitlines() == [
        *["(reader 0) read 0"] * 2,
        *["(reader 1) read 1"] * 2,
        "(trainer 0) out of memory",
        "(trainer 0) training",
    ]


def test_an_application_of_version_1_is_read():
    container = Container("/images/digits").require(Resource(2, 0.5, 512)).require(Resource(8), "slurm")
    role = Role("trainer").runs("train.py", "--shard", macros.replica_id, LEVEL="info")
    role.on(container.ports(board=8080)).replicas(2).with_retry_policy("REPLICA", 3)
    text = (Path(__file__).parent / "applications" / "version-1.json").read_text()
    assert Application.from_json(text) == Application("digits").of(role)
