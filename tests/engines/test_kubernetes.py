import asyncio
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import textwrap
import time

import pytest
import yaml

import actorrt
from actorrt import jobs, train
from actorrt.engines.base import EngineError
from actorrt.engines.kubernetes import KubernetesEngine
from actorrt.engines.kubernetes import api_client as kubernetes_api
from actorrt.jobs import remote
from actorrt.wire.auth import tokens
from tests.engines.exposure import KEY, command_lines, daemons_with
from tests.engines.kube import CORE, JOBS, NAMESPACE, ROOT, ControlPlane, Kubelet
from tests.support import cli, overview, until, wait_until

pytestmark = pytest.mark.engines

IMAGE = "example.org/team/actorrt:1"
PAGE = (ROOT / "docs" / "guides" / "kubernetes.md").read_text()
RBAC = f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}"
HOSTILE = "$(HOME) $$ $$(HOME) `id` 'a' \"b\" {c: [d]} #e\n- f\\ é ${g}"


def page_file(name):
    return re.search(rf"```yaml\n(# {name}\n.*?)```", PAGE, re.DOTALL)[1]


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in list(os.environ):
            if name.startswith("KUBERNETES_") or name.lower().endswith("_proxy"):
                patch.delenv(name)
        plane = ControlPlane(tmp_path_factory.mktemp("kube"), stack)
        patch.setenv("KUBECONFIG", str(plane.kubeconfig("user")))
        plane.call("POST", f"{RBAC}/roles", yaml.safe_load(page_file("role.yaml")))
        binding = {
            "roleRef": {"kind": "Role", "name": "actorrt"},
            "subjects": [{"kind": "User", "name": "user"}],
        }
        plane.call("POST", f"{RBAC}/rolebindings", {"metadata": {"name": "actorrt"}, **binding})
        kubelet = Kubelet(plane, stack)
        kubelet.add_image(IMAGE)
        kubelet.add_claim("my-claim")
        kubelet.add_node("plain", {"cpu": "8"})
        kubelet.add_node("gpu", {"cpu": "8", "nvidia.com/gpu": "2"}, {"pool": "gpu"})
        spot = [{"key": "spot", "effect": "NoSchedule"}]
        kubelet.add_node("spot", {"cpu": "8", "nvidia.com/gpu": "2"}, {"pool": "spot"}, spot)
        yield kubelet


@pytest.fixture
def kubelet(servers, tmp_path, monkeypatch):
    """Fails a test that leaves an object behind."""
    monkeypatch.chdir(tmp_path)
    plane, earlier = servers.plane, set(servers.containers)
    yield servers
    servers.cuts_logs, left = False, plane.leftovers()
    plane.call("DELETE", f"{JOBS}?propagationPolicy=Background")
    for name in servers.containers.keys() - earlier:
        print(f"--- {name}\n", b"".join(line for _, line in servers.containers[name].lines).decode())
    eventually(lambda: not plane.leftovers())
    errors, servers.errors = servers.errors, []
    assert (left, errors) == ([], [])


def eventually(predicate, timeout=60):
    """For questions to the API server, which would be kept busy at the usual pace."""
    return wait_until(lambda: predicate() or time.sleep(0.1), timeout)


class Run:
    """`actorrt run` of a script, in the background."""

    def __init__(self, folder, source, *flags, arguments=()):
        (folder / "script.py").write_text(textwrap.dedent(source))
        self._out = folder / "out"
        words = ["run", "--engine", "kubernetes", *map(str, flags), "script.py", *arguments]
        with self._out.open("w") as out:
            self.process = subprocess.Popen([sys.executable, "-m", "actorrt", *words], stdout=out, stderr=out)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        print(self.output)

    @property
    def output(self):
        return self._out.read_text()

    def wait_for(self, text):
        wait_until(lambda: self.process.poll() is not None or text in self.output, 60)
        assert text in self.output

    def finish(self):
        return self.process.wait(60)


def pod_named(kubelet, index):
    [pod] = [
        pod
        for pod in kubelet.plane.items(f"{CORE}/pods")
        if pod["spec"]["hostname"].endswith(f"-{index}") and pod["status"]["phase"] == "Running"
    ]
    return pod["metadata"]["name"]


def seen_by_others(kubelet):
    """What a user of the nodes can read, or one who may view the namespace but not its Secrets."""
    objects = [kubelet.plane.items(path) for path in (JOBS, f"{CORE}/pods", f"{CORE}/services")]
    return command_lines() + json.dumps(objects)


@contextlib.contextmanager
def denying(kubelet, *resources):
    """The real server answers 403 to reads of these, as it does before it has loaded its roles."""
    rules = yaml.safe_load(page_file("role.yaml"))["rules"]
    fewer = [
        {**rule, "verbs": ["create", "delete"]} if set(resources) & {*rule["resources"]} else rule
        for rule in rules
    ]
    kubelet.plane.call("PATCH", f"{RBAC}/roles/actorrt", {"rules": fewer})
    try:
        yield
    finally:
        kubelet.plane.call("PATCH", f"{RBAC}/roles/actorrt", {"rules": rules})


def waits_for(path):
    return f"""
        import os, time
        print("up")
        while not os.path.exists({str(path)!r}):
            time.sleep(0.02)
        print("done")
    """


def test_the_commands_of_the_page(kubelet, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (tmp_path / "cluster.yaml").write_text(page_file("cluster.yaml"))
    commands = "".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    script = f'actorrt() {{ "{sys.executable}" -m actorrt "$@"; }}\n{commands}'
    env = {**os.environ, "IMAGE": IMAGE, "HEAD_IP": "127.0.0.2"}
    done = subprocess.run(["sh", "-ec", script], env=env, capture_output=True, text=True, timeout=110)
    assert done.returncode == 0, done.stdout + done.stderr
    assert all(text in done.stdout for text in ("accuracy", "pi is about 3.1", "kind: Job", "kubernetes"))
    assert ": SUCCEEDED" in done.stderr

    shown = done.stdout[done.stdout.index("apiVersion: batch") : done.stdout.index("Started a cluster")]
    job, _, service = yaml.safe_load_all(shown)
    for path, manifest in [(JOBS, job), (f"{CORE}/services", service)]:
        assert kubelet.plane.call("POST", f"{path}?dryRun=All&fieldValidation=Strict", manifest)


def test_text_stays_text_and_the_exit_status_comes_back(kubelet, tmp_path):
    source = """
        import json, os, sys, time
        import neighbour

        print(json.dumps([sys.argv[1:], os.environ["TEXT"], neighbour.NAME, open("data.txt").read()]))
        for number in range(300):
            print("line", number)
            time.sleep(0.01)
        sys.exit(75)
    """
    (tmp_path / "neighbour.py").write_text("NAME = 'shipped'")
    (tmp_path / "data.txt").write_text("data")
    (tmp_path / ".gitignore").write_text("out")
    kubelet.cuts_logs = True
    flags = ["--image", IMAGE, "-o", f"env.TEXT={HOSTILE}", "-o", "working_dir=."]
    with Run(tmp_path, source, *flags, arguments=[HOSTILE, "--nodes"]) as run:
        [job] = eventually(lambda: kubelet.plane.items(JOBS))
        pods = eventually(lambda: kubelet.plane.items(f"{CORE}/pods"))
        assert tokens.load_token(create=False).decode() not in json.dumps([job, pods])
        assert run.finish() == 75
    first, *lines = [line for line in run.output.splitlines() if not line.startswith("actorrt run:")]
    assert json.loads(first) == [[HOSTILE, "--nodes"], HOSTILE, "shipped", "data"]
    assert lines == [f"line {number}" for number in range(300)]


def test_a_training_run_saves_when_its_pods_are_deleted_and_goes_on_in_their_replacements(kubelet, tmp_path):
    source = """
        import os, time
        import actorrt
        from actorrt import train, tune

        def fit(config):
            saved, me = actorrt.get_checkpoint(), actorrt.context()
            saves = saved.metrics["saves"] if saved else 0
            print(f"rank {me.rank} starts after {saves} save(s)")
            while saves < 2 and not actorrt.context().preempting:
                time.sleep(0.02)
            time.sleep(0.5)  # As saving takes a while.
            ((folder := actorrt.new_checkpoint()) / f"rank-{me.rank}").touch()
            actorrt.report({"saves": saves + 1}, checkpoint=folder)

        for lost in (train.run(fit, num_workers=1), tune.run(fit, {}, name="sweep")):
            try:
                actorrt.block(lost)
            except ValueError as error:
                print(error)
        run = train.run(fit, num_workers=2, name="run", storage="/mnt/runs", progress=False)
        actorrt.block(run)
    """
    with Run(
        tmp_path,
        source,
        "--image",
        IMAGE,
        "--nodes",
        2,
        "-o",
        "volumes./mnt/runs=my-claim",
        "-o",
        "retries=0",
    ) as run:
        for saves, index in enumerate([1, 0]):
            for rank in range(2):
                run.wait_for(f"rank {rank} starts after {saves} save(s)")
            kubelet.plane.call("DELETE", f"{CORE}/pods/{pod_named(kubelet, index)}")
        assert run.finish() == 0
    assert run.output.count("would be stored in its pod") == 4  # The script has started twice.
    result = train.load(kubelet.claims["my-claim"] / "run")
    assert [metrics["saves"] for metrics in result.history] == [1, 2, 3]


def test_gpus_selectors_and_tolerations_place_the_pods_of_an_elastic_run(kubelet, tmp_path):
    source = """
        import time
        import actorrt

        actorrt.block(actorrt.init())
        print("offers", [(it.resources["CPU"], it.resources["GPU"]) for it in actorrt.block(actorrt.nodes())])
        try:
            time.sleep(600)
        finally:
            print("never")
    """
    flags = ["--image", IMAGE, "--num-gpus", 1, "--num-cpus", 1.5, "-o", "node_selector.pool=spot"]
    flags += ["-o", "tolerations=[{key: spot, operator: Exists}]", "-o", "ports.board=6006"]
    with Run(tmp_path, source, *flags, "--nodes", "2:3") as run:
        run.wait_for("offers [(1.5, 1.0), (1.5, 1.0)]")
        pods = kubelet.plane.items(f"{CORE}/pods")
        assert sorted(pod["spec"].get("nodeName", "") for pod in pods) == ["", "spot", "spot"]
        assert pods[0]["spec"]["containers"][0]["ports"][0]["containerPort"] == 6006
        run.process.send_signal(signal.SIGINT)
        assert run.finish() == 130


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (["--image", IMAGE, "--num-gpus", 4], "Insufficient nvidia.com/gpu"),
        (["--image", "absent"], 'ImagePullBackOff: Back-off pulling image "absent"'),
        (["--image", IMAGE, "-o", "pod.serviceAccountName=nobody"], 'serviceaccount "nobody" not found'),
    ],
)
def test_a_run_says_why_it_waits(kubelet, tmp_path, flags, reason):
    with Run(tmp_path, "", *flags) as run:
        run.wait_for(reason)
        run.process.terminate()
        assert run.finish() == 143


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["-o", "tolerations=[{kye: spot}]"], 'unknown field "spec.template.spec.tolerations[0].kye"'),
        (["--namespace", "default"], 'User "user" cannot create resource "jobs"'),
        (["-o", "retries=0", "-o", "python=false"], "exited with code 1"),
    ],
)
def test_a_run_says_why_it_has_failed(kubelet, flags, message):
    done = cli("run", "--engine", "kubernetes", "--image", IMAGE, *flags, "in-image.py", check=False)
    assert done.returncode == 1 and message in done.stderr, done.stderr


def test_without_a_kubeconfig_nothing_is_contacted(kubelet, tmp_path):
    words = ["run", "--engine", "kubernetes", "--image", IMAGE, "x.py"]
    done = cli(*words, env={"KUBECONFIG": str(tmp_path / "absent")}, check=False)
    assert done.returncode == 1 and "Set KUBECONFIG" in done.stderr


async def test_a_server_that_is_away_is_an_error_at_first_and_later_waited_for(kubelet, monkeypatch):
    from kubernetes.client import ApiException
    from urllib3.exceptions import ProtocolError

    engine, outage = KubernetesEngine("run", {}, b""), []
    client, request = engine._api._client, engine._api._client.request

    def unless_away(*args, **keywords):
        if outage:
            raise outage.pop()
        return request(*args, **keywords)

    monkeypatch.setattr(client, "request", unless_away)
    monkeypatch.setattr(kubernetes_api, "_RETRY_S", 0)
    outage.append(ProtocolError("reset"))
    with pytest.raises(EngineError, match="Cannot reach Kubernetes"):
        await engine.states()
    outage.append(ApiException(401, "Unauthorized"))
    with pytest.raises(EngineError, match="has refused: Unauthorized"):
        await engine.states()
    assert await engine.states() == {}
    outage += [ProtocolError("reset")] * 3 + [ApiException(401, "Unauthorized"), ApiException(403, "No")]
    assert (await engine.states(), outage) == ({}, [])


def test_a_run_outlasts_a_server_that_denies_its_reads(kubelet, tmp_path):
    kubelet.cuts_logs = True
    with Run(tmp_path, waits_for(tmp_path / "go"), "--image", IMAGE) as run:
        run.wait_for("up\n")
        with denying(kubelet, "pods/log"):
            run.wait_for("cannot be read now")
            with denying(kubelet, "jobs", "pods/log"):
                run.wait_for('cannot list resource "jobs"')
                (tmp_path / "go").touch()
                eventually(lambda: kubelet.plane.items(f"{CORE}/pods")[0]["status"]["phase"] == "Succeeded")
        assert run.finish() == 0
    assert run.output.count("up\n") == run.output.count("done\n") == 1


async def test_a_job_that_cannot_be_watched_goes_on(kubelet, tmp_path, monkeypatch):
    monkeypatch.setattr(kubernetes_api, "_OUTAGE_S_MAX", 0)
    monkeypatch.setattr(remote, "_RETRY_S", 0.1)
    role = jobs.Role("r").runs("python", "-c", textwrap.dedent(waits_for(tmp_path / "go")))
    job = await jobs.submit(jobs.Application("app").of(role.on(jobs.Container(IMAGE))), "kubernetes")

    async def is_watched_again():
        return not (await job.status()).message

    try:
        await until(lambda: job.logs("r"), 60)
        with denying(kubelet, "jobs"), pytest.raises(EngineError, match="not cancelled, and goes on") as lost:
            await job.wait()
        assert f"`kubectl -n {NAMESPACE} delete job {job.id}`" in str(lost.value)
        selector = re.search(r"logs .* -l (\S+)`", str(lost.value))[1]
        [pod] = kubelet.plane.items(f"{CORE}/pods?labelSelector={selector}")
        assert pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        await until(is_watched_again)
        (tmp_path / "go").touch()
        assert ((await job.wait()).state, await job.logs("r")) == ("SUCCEEDED", "up\ndone\n")
    finally:
        await job.cancel()


@pytest.mark.parametrize("command", ["run", "submit"])
def test_variables_are_only_in_the_secret(kubelet, tmp_path, command):
    source = "import os, signal; print('has', os.environ['A'], os.environ['B']); signal.pause()"
    role = jobs.Role("r").runs("python", "-c", source, B=f"{KEY}-b").on(jobs.Container(IMAGE))
    (tmp_path / "app.yaml").write_text(jobs.Application("app").of(role).to_yaml())
    (tmp_path / "script.py").write_text(source)
    rest = {"run": ["--image", IMAGE, "-o", "env.B", "script.py"], "submit": ["app.yaml"]}[command]
    words = [sys.executable, "-m", "actorrt", command, "--engine=kubernetes", "-o", f"env.A={KEY}-a", *rest]
    with subprocess.Popen(words, env={**os.environ, "B": f"{KEY}-b"}, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline().endswith(f"has {KEY}-a {KEY}-b\n".encode())
            seen = seen_by_others(kubelet)
            assert daemons_with("A", f"{KEY}-a") == 1
        finally:
            process.terminate()
            process.communicate()
    assert "env.A=<hidden>" in seen and "secretKeyRef" in seen and KEY not in seen


def test_a_run_whose_submitter_has_died_is_removed_after_its_end(kubelet, tmp_path):
    source = waits_for(tmp_path / "go")
    with Run(tmp_path, source, "--image", IMAGE, "--nodes", "1:2", "--num-gpus", 2, "-o", "ttl=0") as run:
        run.wait_for("up\n")
    assert len(kubelet.plane.leftovers()) == 5, "a Job, a Secret, a Service, a pod, and one that is pending"
    (tmp_path / "go").touch()
    eventually(lambda: not kubelet.plane.leftovers())


async def test_each_role_runs_in_its_own_image(kubelet):
    folders = {name: kubelet.add_image(name, MADE_FOR=name) for name in ("trainers", "readers")}
    show = "import json, os, sys; print(json.dumps([os.getcwd(), sys.argv[1:], dict(os.environ)]))"
    (folders["trainers"] / "show.py").write_text(show)
    trainer = jobs.Role("trainer").runs("show.py", jobs.macros.replica_id, HOSTILE, ROOT=jobs.macros.img_root)
    trainer.on(jobs.Container("trainers", jobs.Resource(gpu=1, memMB=64))).replicas(2)
    waits = "mkdir failed 2>&- && exit 3; trap 'echo term; exit' TERM; echo $MADE_FOR; sleep 600 & wait"
    reader = jobs.Role("reader").runs("sh", "-c", waits).with_retry_policy("REPLICA", 1)
    reader.on(jobs.Container("readers", jobs.Resource(cpu=0.5)).ports(tensor_board=6006))
    job = await jobs.submit(jobs.Application("Two_roles").of(reader, trainer), "kubernetes")
    try:
        assert (await job.status()).state == "PENDING"

        async def trainers_have_finished():
            return all(it.state == "SUCCEEDED" for it in (await job.status()).roles["trainer"])

        await until(trainers_have_finished, 60)
        folder, args, env = json.loads(await anext(aiter(job.logs("trainer", 1))))
        assert (folder, args, env["ROOT"]) == (str(folders["trainers"]), ["1", HOSTILE], folder)
        assert (env["MADE_FOR"], env["CUDA_VISIBLE_DEVICES"]) == ("trainers", "0")
        async for line in job.logs("reader"):
            if line == "readers":
                break
        assert (await job.status()).state == "RUNNING"
    finally:
        status = await job.cancel()
    assert (status.state, status.restarts, status.roles["reader"][0].state) == ("CANCELLED", 1, "CANCELLED")
    assert await job.logs("reader") == "readers\nterm\n"


async def test_an_elastic_role_goes_on_after_a_pod_of_its_job_is_deleted(kubelet, tmp_path):
    script = "trap 'echo saved; exit 1' TERM; echo $RANK of $WORLD_SIZE; "
    script += f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    role = jobs.ElasticRole("trainer", nnodes=2, no_python=True).runs("/bin/sh", "-c", script).replicas(2)
    job = await jobs.submit(jobs.Application("app").of(role.on(jobs.Container(IMAGE))), "kubernetes")

    async def count(text):
        return (await job.logs("trainer", 0) + await job.logs("trainer", 1)).count(text)

    async def has_started(times):
        return await count(" of 2\n") >= 2 * times or (await job.status()).has_ended

    try:
        await until(lambda: has_started(1), 60)
        kubelet.plane.call("DELETE", f"{CORE}/pods/{pod_named(kubelet, 1)}")
        await until(lambda: has_started(2), 60)
        (tmp_path / "go").touch()
        status = await job.wait()
    finally:
        await job.cancel()
    assert (status.state, status.restarts) == ("SUCCEEDED", 0)
    assert await count("saved") >= 1


async def test_a_job_that_fails_says_why(kubelet):
    role = jobs.Role("r").runs("sh", "-c", "echo bye; exit 3").on(jobs.Container(IMAGE))
    job = await jobs.submit(jobs.Application("app").of(role), "kubernetes")
    status = await job.wait()
    assert (status.state, await job.logs("r")) == ("FAILED", "bye\n")
    assert "exited with code 3" in status.message


async def test_the_autoscaler_adds_and_removes_pods(kubelet, tmp_path):
    class Where:
        def gpus(self):
            return actorrt.context().gpu_ids

    settings = yaml.safe_load(page_file("cluster.yaml"))
    settings["options"]["env"] = {"KEY": KEY}
    (tmp_path / "cluster.yaml").write_text(json.dumps({**settings, "idle_timeout": 1}))
    cli("start", "--head", "--host", "127.0.0.2", "--num-cpus", 0, "--autoscale", "cluster.yaml")
    try:
        async with actorrt.init("auto"):
            actors = [await actorrt.options(num_gpus=1).spawn(Where) for _ in range(2)]
            assert [len(await actor.gpus()) for actor in actors] == [1, 1]
            assert [pod["spec"]["nodeName"] for pod in kubelet.plane.items(f"{CORE}/pods")] == ["gpu"] * 2
            assert daemons_with("KEY", KEY) == 2 and KEY not in seen_by_others(kubelet)
            third = asyncio.ensure_future(actorrt.options(num_gpus=1).spawn(Where))

            async def says_why():
                return "Insufficient nvidia.com/gpu" in json.dumps(await overview())

            await until(says_why)
            third.cancel()
            await actorrt.kill(actors[0])
        await asyncio.to_thread(eventually, lambda: len(kubelet.plane.items(JOBS)) <= 1)
    finally:
        cli("stop")
