"""What the Kubernetes engine would submit, and what it refuses. These need no client and no cluster."""

import json
import os
import socket

import pytest
import yaml

from actorrt import jobs
from actorrt.engines.base import ClusterRun, NodeGroup
from actorrt.engines.kubernetes import KubernetesEngine, pod
from actorrt.engines.kubernetes.log import PodLog
from actorrt.engines.kubernetes.pod_protocol import EXIT_DISRUPTED
from tests.support import cli


def described(options, arguments=("train.py",), **resources):
    engine = KubernetesEngine("run", {"image": "image", **options}, b"the-token")
    engine.check(group := NodeGroup(count=2, resources=resources))
    return engine.describe(ClusterRun(name="run", arguments=list(arguments), groups=[group], least=2))


def test_resources_and_options_map_over_and_the_token_is_not_shown():
    options = {"env.A": "$(B) $$", "volumes./data": "claim", "node_selector": {"example.org/pool": "a"}}
    text = described(options, CPU=0.25, GPU=2, memory=1 << 30, licence=1, **{"rdma/ib": 1})
    job, secret, service = yaml.safe_load_all(text)
    pod = job["spec"]["template"]["spec"]
    [container] = pod["containers"]
    limits = {"nvidia.com/gpu": "2", "rdma/ib": "1", "memory": "1536Mi"}
    assert container["resources"] == {"requests": {"cpu": "250m", **limits}, "limits": limits}
    [source] = [it["valueFrom"]["secretKeyRef"] for it in container["env"] if it["name"] == "A"]
    assert (source["name"], secret["stringData"][source["key"]]) == (secret["metadata"]["name"], "$(B) $$")
    assert pod["nodeSelector"] == {"example.org/pool": "a"}
    assert pod["volumes"][-1]["persistentVolumeClaim"] == {"claimName": "claim"}
    assert (secret["data"], service["spec"]["clusterIP"]) == ({"token": "<the cluster's token>"}, "None")
    assert "the-token" not in text


def test_a_variable_comes_from_its_option_or_else_from_the_submitter():
    words = ["run", "--engine", "kubernetes", "--image", "i", "--dry-run", "-o", "env.KEY"]
    words += ["-oenv.ACTORRT_HOME=/a=b", "--option=env={B: c}", "x.py", "env.ACTORRT_HOME=/a=b"]
    job, secret, _ = yaml.safe_load_all(cli(*words, env={"KEY": "mine"}).stdout)
    variables, texts = job["spec"]["template"]["spec"]["containers"][0]["env"], secret["stringData"]
    keys = {it["name"]: it.get("valueFrom", {}).get("secretKeyRef", {}).get("key") for it in variables}
    assert [texts[keys[name]] for name in ("KEY", "ACTORRT_HOME", "B")] == ["mine", "/a=b", "c"]
    assert len(keys) == len(variables)
    assert json.loads(texts["orders.json"])["run"]["arguments"] == ["x.py", "env.ACTORRT_HOME=/a=b"]
    assert "your variable KEY, which is not set" in cli(*words, check=False).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"image": ""}, "need an image"),
        ({"imgae": "x"}, "Did you mean 'image'"),
        ({"env.ACTORRT_TOKEN": "x"}, "from a Secret"),
        ({"env": "A=1"}, "env.NAME=VALUE"),
        ({"env.A": True}, "needs text"),
        ({"ports.a": "70000"}, "from 1 to 65535"),
        ({"grace": "soon"}, "whole number"),
        ({"namespace": "../x"}, "lower-case"),
        ({"volumes.data": "claim"}, "absolute path"),
        ({"tolerations": "spot"}, "operator: Exists"),
        ({"pod.containers": "[]"}, "itself"),
        ({"working_dir": "absent"}, "no folder"),
    ],
)
def test_a_bad_option_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        described(options)


def test_code_that_cannot_be_shipped_is_refused(tmp_path):
    (tmp_path / "code").mkdir()
    (script := tmp_path / "train.py").touch()
    with pytest.raises(ValueError, match="outside the working_dir"):
        described({"working_dir": str(tmp_path / "code")}, [str(script)])
    (tmp_path / "weights.pt").write_bytes(os.urandom(1 << 20))
    with pytest.raises(ValueError, match=r"The largest: weights\.pt"):
        described({"working_dir": str(tmp_path)}, [str(script)])
    assert "<1 file(s) from" in described({}, [str(script)])


async def test_a_pod_with_no_head_makes_room_for_pod_0(monkeypatch):
    monkeypatch.setattr(pod, "_YIELD_AFTER_S", 0.2)
    for name, value in {"ACTORRT_POD_IP": "127.0.0.1", "ACTORRT_TOKEN": "token"}.items():
        monkeypatch.setenv(name, value)
    _, secret, _ = yaml.safe_load_all(described({}))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = json.loads(secret["stringData"]["orders.json"])
        config["head_address"] = f"127.0.0.1:{deaf.getsockname()[1]}"
        assert await pod._Pod(config)._join() == EXIT_DISRUPTED


def test_a_log_that_is_resumed_has_each_line_once():
    def lines(*stamps):
        return b"".join(b"2030-01-01T00:00:%sZ at %s\n" % (stamp, stamp) for stamp in stamps)

    log = PodLog()
    assert log.take(lines(b"01.9", b"02.1", b"02.2")[:-3]) == b"at 01.9\nat 02.1\n"
    assert log.resume()["sinceTime"] == "2030-01-01T00:00:02+00:00"
    assert log.take(lines(b"02.1", b"02.2", b"03.0")) == b"at 02.2\nat 03.0\n"


def test_each_role_of_an_application_is_a_job(tmp_path):
    trainer = jobs.Role("trainer").runs("train.py").replicas(3)
    trainer.on(jobs.Container("trainers").require(jobs.Resource(gpu=0.5), "kubernetes").ports(board=6006))
    reader = jobs.Role("reader").runs("read.py").on(jobs.Container("."))
    (path := tmp_path / "app.yaml").write_text(jobs.Application("My_app").of(trainer, reader).to_yaml())
    words = ["submit", path, "--engine", "kubernetes", "--dry-run", "--grace", 100]
    assert "Role 'reader': Pods need an image" in cli(*words, check=False).stderr

    first, secret, second, shipped, _ = yaml.safe_load_all(cli(*words, "-o", "image=base").stdout)
    pods = [job["spec"]["template"]["spec"] for job in (first, second)]
    assert [job["spec"]["completions"] for job in (first, second)] == [3, 1]
    assert [pod["containers"][0]["image"] for pod in pods] == ["trainers", "base"]
    assert pods[0]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert pods[0]["containers"][0]["ports"] == [{"name": "board", "containerPort": 6006}]
    assert pods[0]["terminationGracePeriodSeconds"] > 100
    assert json.loads(secret["stringData"]["orders.json"])["run"]["least"] == 4
    assert "code.zip" in shipped["data"] and "code.zip" not in secret["data"]
