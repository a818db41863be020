"""A real Kubernetes control plane on loopback, and a stand-in for its kubelets."""

import base64
import contextlib
import http.server
import json
import os
import re
import shlex
import signal
import socket
import ssl
import subprocess
import sys
import threading
import time
import traceback
import urllib.error
import urllib.parse
import urllib.request
from datetime import UTC, datetime
from pathlib import Path

from actorrt.gang.rank.ports import claim_port
from tests.support import wait_until

ROOT = Path(__file__).parents[2]
NAMESPACE = "team"
CORE = f"/api/v1/namespaces/{NAMESPACE}"
JOBS = f"/apis/batch/v1/namespaces/{NAMESPACE}/jobs"
CONTROLLERS = "job,serviceaccount,garbagecollector,ttl-after-finished,persistentvolume-binder"


def program(name):
    path = ROOT / ".venv-kube" / "bin" / name
    assert path.exists(), f"There is no {path}: run `make test-engines`."
    return path


class ControlPlane:
    def __init__(self, folder, stack):
        self.folder, self._stack = folder, stack
        etcd, peers, port = (claim_port() for _ in range(3))
        self.url, self.certificate = f"https://127.0.0.1:{port}", folder / "apiserver.crt"
        subprocess.run(
            ["openssl", "genrsa", "-out", folder / "sa.key", "2048"], check=True, capture_output=True
        )
        (folder / "tokens").write_text("admin,admin,1,system:masters\nuser,user,2\n")
        clients = f"http://127.0.0.1:{etcd}"
        self._start(
            *("etcd", "--data-dir=etcd", f"--listen-peer-urls=http://127.0.0.1:{peers}"),
            *(f"--listen-client-urls={clients}", f"--advertise-client-urls={clients}"),
        )
        self._start(
            *(
                program("kube-apiserver"),
                f"--etcd-servers={clients}",
                "--cert-dir=.",
                f"--secure-port={port}",
            ),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"),
            *("--token-auth-file=tokens", "--authorization-mode=RBAC", "--service-account-issuer=test"),
            *("--service-account-key-file=sa.key", "--service-account-signing-key-file=sa.key"),
            "--disable-admission-plugins=TaintNodesByCondition",
        )
        wait_until(self._is_ready, 90)
        common = [f"--kubeconfig={self.kubeconfig('admin')}", "--leader-elect=false", "--secure-port=0"]
        self._start(program("kube-scheduler"), *common)
        self._start(program("kube-controller-manager"), *common, f"--controllers={CONTROLLERS}")
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
        wait_until(lambda: self.items(f"{CORE}/serviceaccounts"), 60)

    def _start(self, *words):
        with open(self.folder / f"{os.path.basename(words[0])}.log", "w") as log:
            process = subprocess.Popen(words, cwd=self.folder, stdout=log, stderr=log)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)

    def _is_ready(self):
        time.sleep(0.1)  # Asking costs the server more than it costs us.
        with contextlib.suppress(OSError):
            self._trust = ssl.create_default_context(cafile=self.certificate)
            return self.call("GET", "/readyz", read=lambda response: response.read() == b"ok")

    def kubeconfig(self, user):
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": user}}],
            "contexts": [
                {"name": "test", "context": {"cluster": "test", "user": user, "namespace": NAMESPACE}}
            ],
        }
        (path := self.folder / f"{user}.kubeconfig").write_text(json.dumps(config))
        return path

    def call(self, method, path, body=None, read=json.load):
        """None for what is not there."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": "Bearer admin", "Content-Type": kind}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        direct = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._trust)
        try:
            with urllib.request.build_opener(*direct).open(request, timeout=30) as response:
                return read(response)
        except urllib.error.HTTPError as error:
            if error.code == 404:
                return None
            raise OSError(f"{method} {path}: {error.read().decode()}") from None

    def items(self, path):
        return self.call("GET", path)["items"]

    def leftovers(self):
        paths = [JOBS, *(f"{CORE}/{kind}" for kind in ("pods", "secrets", "services"))]
        return [thing["metadata"]["name"] for path in paths for thing in self.items(path)]


def expand(text, variables):
    """As the kubelet does."""
    return re.sub(r"\$\$|\$\(([^)]*)\)", lambda it: variables.get(it[1], it[0]) if it[1] else "$", text)


class Container:
    """A pod's command, in a mount namespace that has its volumes and the cluster's host names."""

    def __init__(self, kubelet, pod, ip, image):
        self.pod, self.ip, self.lines = pod, ip, []
        self.kill_at_s = None
        self._kubelet, self._folder = kubelet, kubelet.folder / pod["metadata"]["uid"]
        [spec] = pod["spec"]["containers"]
        env = {**image["env"], "HOSTNAME": pod["spec"]["hostname"]}
        for variable in spec["env"]:
            env[variable["name"]] = self._value(variable, env)
        # A projected volume is the service account's token, which nothing here reads.
        sources = {it["name"]: self._source(it) for it in pod["spec"]["volumes"] if "projected" not in it}
        mounts = {
            it["mountPath"]: sources[it["name"]] for it in spec["volumeMounts"] if it["name"] in sources
        }
        self.result = mounts[spec["terminationMessagePath"]] = self._folder / "result"
        self.result.touch()
        steps = [["mount", "-t", "tmpfs", "tmpfs", path] for path in ("/run", "/mnt")]
        for path, source in mounts.items():
            assert path.startswith(("/run/", "/mnt/", "/dev/shm")), f"{path} would be made on the real disk"
            steps += [["mkdir", "-p", path] if source.is_dir() else ["touch", path]]
            steps += [["mount", "--bind", str(source), path]]
        steps += [
            ["mount", "--bind", str(kubelet.folder / it), f"/etc/{it}"] for it in ("hosts", "nsswitch.conf")
        ]
        script = " && ".join([*map(shlex.join, steps), 'exec "$@"'])
        command = [expand(word, env) for word in [*spec["command"], *spec.get("args", ())]]
        self.process = subprocess.Popen(
            ["unshare", "--mount", "sh", "-c", script, "sh", *command],
            cwd=image["folder"],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        self.reader = threading.Thread(target=self._read)
        self.reader.start()

    def _read(self):
        with self.process.stdout as output:
            for line in output:
                self.lines.append((datetime.now(UTC), line))

    def _value(self, variable, env):
        source = variable.get("valueFrom", {})
        if secret := source.get("secretKeyRef"):
            return self._kubelet.secret(secret["name"])[secret["key"]].decode()
        if field := source.get("fieldRef"):
            found = re.fullmatch(r"metadata\.(\w+)\['(.*)'\]", field["fieldPath"])
            return (
                self.pod["metadata"][found[1]][found[2]]
                if found
                else {"status.podIP": self.ip}[field["fieldPath"]]
            )
        return expand(variable.get("value", ""), env)

    def _source(self, volume):
        if "hostPath" in volume:
            return Path(volume["hostPath"]["path"])
        if claim := volume.get("persistentVolumeClaim"):
            return self._kubelet.claims[claim["claimName"]]
        (folder := self._folder / volume["name"]).mkdir(parents=True)
        if secret := volume.get("secret"):
            for item in secret["items"]:
                (folder / item["path"]).write_bytes(self._kubelet.secret(secret["secretName"])[item["key"]])
        return folder


class Kubelet:
    """One for all nodes. An image is a working directory and some variables."""

    def __init__(self, plane, stack):
        self.plane, self.folder = plane, plane.folder / "pods"
        self.images, self.claims, self.containers, self.errors = {}, {}, {}, []
        self.cuts_logs = False  # As proxies do to streams.
        self._reported, self._stopping = {}, threading.Event()
        self.folder.mkdir()
        (self.folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")
        (self.folder / "hosts").touch()
        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), _LogHandler)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(plane.certificate, plane.folder / "apiserver.key")
        self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self._server.kubelet = self
        self._threads = [
            threading.Thread(target=job) for job in (self._server.serve_forever, self._sync_forever)
        ]
        for thread in self._threads:
            thread.start()
        stack.callback(self._close)

    def _close(self):
        self._stopping.set()
        self._server.shutdown()
        for thread in self._threads:
            thread.join()
        self._server.server_close()
        for container in self.containers.values():
            container.process.kill()
            container.process.wait()

    def add_image(self, name, **variables):
        (folder := self.folder / f"image-{len(self.images)}").mkdir()
        path = f"{os.path.dirname(sys.executable)}:/usr/sbin:/usr/bin:/sbin:/bin"
        env = {"PATH": path, "PYTHONPATH": str(ROOT), "HOME": str(folder), **variables}
        self.images[name] = {"folder": folder, "env": env}
        return folder

    def add_node(self, name, capacity, labels=None, taints=()):
        status = {
            "capacity": {"memory": "16Gi", "pods": "20", **capacity},
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": self._server.server_address[1]}},
        }
        node = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": taints}, "status": status}
        self.plane.call("POST", "/api/v1/nodes", node)

    def add_claim(self, name):
        (folder := self.folder / f"claim-{name}").mkdir()
        self.claims[name], size, modes = folder, {"storage": "1Gi"}, {"accessModes": ["ReadWriteMany"]}
        volume = {**modes, "capacity": size, "hostPath": {"path": str(folder)}}
        self.plane.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": name}, "spec": volume})
        claim = {**modes, "resources": {"requests": size}, "volumeName": name}
        self.plane.call("POST", f"{CORE}/persistentvolumeclaims", {"metadata": {"name": name}, "spec": claim})

    def secret(self, name):
        found = self.plane.call("GET", f"{CORE}/secrets/{name}")
        return found and {key: base64.b64decode(value) for key, value in found["data"].items()}

    def _sync_forever(self):
        while not self._stopping.wait(0.1):
            try:
                pods = self.plane.items(f"{CORE}/pods")
                for pod in pods:
                    if pod["spec"].get("nodeName"):
                        self._sync(pod)
                self._publish_names(pods)
            except Exception:
                self.errors.append(traceback.format_exc())
                print(self.errors[-1])

    def _sync(self, pod):
        name, is_deleted = pod["metadata"]["name"], "deletionTimestamp" in pod["metadata"]
        if name not in self.containers and not is_deleted:
            self._start(pod)
        container = self.containers.get(name)
        if container and (code := container.process.poll()) is None:
            if is_deleted and container.kill_at_s is None:
                container.kill_at_s = time.monotonic() + pod["metadata"]["deletionGracePeriodSeconds"]
                container.process.terminate()
            elif is_deleted and time.monotonic() > container.kill_at_s:
                os.killpg(container.process.pid, signal.SIGKILL)
        elif container:
            end = {"exitCode": code if code >= 0 else 128 - code, "reason": "Error" if code else "Completed"}
            end["message"] = container.result.read_text()
            self._report(pod, "Failed" if code else "Succeeded", {"terminated": end})
        elif is_deleted:
            self._report(pod, "Failed", {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}})
        if is_deleted and pod["status"]["phase"] in ("Failed", "Succeeded"):
            self.plane.call("DELETE", f"{CORE}/pods/{name}?gracePeriodSeconds=0")

    def _start(self, pod):
        image = pod["spec"]["containers"][0]["image"]
        secrets = [it["secret"]["secretName"] for it in pod["spec"]["volumes"] if "secret" in it]
        if image not in self.images:
            waiting = {"reason": "ImagePullBackOff", "message": f'Back-off pulling image "{image}"'}
            self._report(pod, "Pending", {"waiting": waiting})
        elif all(map(self.secret, secrets)):
            ip = f"127.1.0.{len(self.containers) + 1}"
            self.containers[pod["metadata"]["name"]] = Container(self, pod, ip, self.images[image])
            self._report(pod, "Running", {"running": {}})

    def _report(self, pod, phase, state):
        if self._reported.get(name := pod["metadata"]["name"]) == phase:
            return
        self._reported[name], [spec] = phase, pod["spec"]["containers"]
        state = {"waiting": None, "running": None, **state}
        fields = {"name": spec["name"], "image": spec["image"], "ready": phase == "Running", "state": state}
        status = {"phase": phase, "containerStatuses": [{**fields, "imageID": "", "restartCount": 0}]}
        self.plane.call("PATCH", f"{CORE}/pods/{name}/status", {"status": status})

    def _publish_names(self, pods):
        """As cluster DNS does for a headless Service."""
        lines = ["127.0.0.1 localhost", f"127.0.0.1 {socket.gethostname()}"]
        for service in self.plane.items(f"{CORE}/services") if pods else ():
            name, spec = service["metadata"]["name"], service["spec"]
            for pod in pods:
                container = self.containers.get(pod["metadata"]["name"])
                is_member = spec["selector"].items() <= pod["metadata"]["labels"].items()
                is_named = spec["clusterIP"] == "None" and pod["spec"].get("subdomain") == name
                if container and container.process.returncode is None and is_member and is_named:
                    lines.append(f"{container.ip} {pod['spec']['hostname']}.{name}")
        with open(
            self.folder / "hosts", "r+"
        ) as hosts:  # In place and in one write, as pods have it mounted.
            hosts.write("\n".join(lines).ljust(4000) + "\n")


class _LogHandler(http.server.BaseHTTPRequestHandler):
    """What the API server asks a kubelet for `pods/log`."""

    def do_GET(self):
        url, kubelet = urllib.parse.urlsplit(self.path), self.server.kubelet
        query, container = dict(urllib.parse.parse_qsl(url.query)), kubelet.containers[url.path.split("/")[3]]
        since = datetime.fromisoformat(query.get("sinceTime", "2000-01-01T00:00:00Z"))
        self.send_response(200)
        self.end_headers()
        sent, is_last = 0, False
        with contextlib.suppress(OSError):
            while not is_last:
                container.reader.join(0.05)
                is_last = kubelet.cuts_logs or not (container.reader.is_alive() and "follow" in query)
                for stamp, line in container.lines[sent:]:
                    sent += 1
                    prefix = f"{stamp:%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() if "timestamps" in query else b""
                    self.wfile.write(prefix + line if stamp >= since else b"")

    def log_message(self, *_):
        pass
