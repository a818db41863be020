"""The few calls that the engine makes to an API server, as plain JSON through the official client."""

import asyncio
import contextlib
import json
import logging
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from functools import partial
from pathlib import Path
from typing import Any

from actorrt._util.aio import settle_threadsafe
from actorrt.engines.base import EngineError

logger = logging.getLogger("actorrt")

_COLLECTIONS = {
    "Job": "/apis/batch/v1/namespaces/{}/jobs",
    **{kind: f"/api/v1/namespaces/{{}}/{kind.lower()}s" for kind in ("Event", "Pod", "Secret", "Service")},
}
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_TIMEOUTS_S = (10, 60)  # To connect, and to read.
_OUTAGE_S_MAX = 600.0
_RETRY_S = 2.0
_DENIED = (401, 403)  # An API server that is starting also says these, until it has read its roles.
_CHUNK_BYTES = 1 << 16


class ApiRefusal(EngineError):
    """The server has answered, and has not done what was asked."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class KubernetesApi:
    def __init__(self, context: str, namespace: str) -> None:
        try:
            from kubernetes import client, dynamic
        except ImportError:
            raise ApiRefusal(
                "The Kubernetes engine needs its client: pip install 'kubernetes>=37'."
            ) from None
        settings = client.Configuration(retries=False)
        self.namespace = _load_access(settings, context, namespace)
        self._server: str = settings.host
        # The paths are known, so it need not discover them.
        self._client = dynamic.DynamicClient(client.ApiClient(settings), discoverer=lambda *_: None)
        self._has_answered = self._has_warned = False

    async def create(self, manifest: dict[str, Any]) -> Any:
        """Create an object. This is never retried, because the first try may have worked."""
        path, query = self._path(manifest["kind"]), {"fieldValidation": "Strict"}
        return await asyncio.to_thread(self._call, "POST", path, query, manifest)

    async def find(self, kind: str, **query: str) -> list[dict[str, Any]]:
        return list((await self._call_with_retries("GET", self._path(kind), query))["items"])

    async def find_once(self, kind: str, **query: str) -> list[dict[str, Any]]:
        """List objects without retrying, for information that is optional."""
        return list((await asyncio.to_thread(self._call, "GET", self._path(kind), query))["items"])

    async def delete(self, kind: str, name: str) -> Any:
        """Delete an object and return it, or None if it is absent. It stays until its dependents end."""
        try:
            return await self._call_with_retries(
                "DELETE", f"{self._path(kind)}/{name}", {"propagationPolicy": "Foreground"}
            )
        except ApiRefusal as error:
            if error.status != 404:
                raise
        return None

    async def follow_log(self, pod: str, **query: str) -> AsyncIterator[bytes]:
        """Stream a pod's log until its container ends or the stream breaks."""
        from urllib3.exceptions import HTTPError

        path, query = f"{self._path('Pod')}/{pod}/log", {**query, "follow": "true"}
        response = await _in_daemon_thread(partial(self._open, "GET", path, query))
        chunks = response.stream(_CHUNK_BYTES)
        with contextlib.suppress(HTTPError, OSError):
            while data := await _in_daemon_thread(partial(next, chunks, b"")):
                yield data

    def _path(self, kind: str) -> str:
        return _COLLECTIONS[kind].format(self.namespace)

    async def _call_with_retries(self, method: str, path: str, query: dict[str, str]) -> Any:
        """Retry a call through an outage, because a long run must survive a control plane's upgrade."""
        deadline_s = time.monotonic() + _OUTAGE_S_MAX
        while True:
            try:
                answer = await asyncio.to_thread(self._call, method, path, query)
            except EngineError as error:
                is_final = isinstance(error, ApiRefusal) and error.status not in _DENIED
                if is_final or not self._has_answered or time.monotonic() > deadline_s:
                    raise
                if not self._has_warned:
                    logger.warning("%s. Trying again for up to %g s.", str(error).rstrip("."), _OUTAGE_S_MAX)
                self._has_warned = True
                await asyncio.sleep(_RETRY_S)
            else:
                self._has_warned = False
                return answer

    def _call(self, method: str, path: str, query: dict[str, str], body: Any = None) -> Any:
        from urllib3.exceptions import HTTPError

        try:
            answer = json.loads(self._open(method, path, query, body).data)
        except (HTTPError, OSError, ValueError) as error:
            raise EngineError(f"The answer of Kubernetes at {self._server} is damaged: {error}") from None
        self._has_answered = True
        return answer

    def _open(self, method: str, path: str, query: dict[str, str], body: Any = None) -> Any:
        from kubernetes.client import ApiException
        from urllib3.exceptions import HTTPError

        try:
            return self._client.request(
                method,
                path,
                body,
                query_params=[*query.items()],
                serialize=False,
                _request_timeout=_TIMEOUTS_S,
            )
        except ApiException as error:
            status, why = error.status or 0, error.reason
            with contextlib.suppress(ValueError, TypeError, KeyError):
                why = json.loads(error.body)["message"]
            if 400 <= status < 500 and status not in (408, 429):
                raise ApiRefusal(f"Kubernetes at {self._server} has refused: {why}", status) from None
            raise EngineError(f"Kubernetes at {self._server} has failed: {why}") from None
        except (HTTPError, OSError) as error:
            raise EngineError(f"Cannot reach Kubernetes at {self._server}: {error}") from None


def _load_access(settings: Any, context: str, namespace: str) -> str:
    """Load the credentials and return the namespace. Raises if there are none, rather than try localhost."""
    from kubernetes import config

    paths = os.environ.get("KUBECONFIG") or os.path.expanduser("~/.kube/config")
    is_named = bool(os.environ.get("KUBECONFIG") or context)
    try:
        if any(os.path.exists(os.path.expanduser(path)) for path in paths.split(os.pathsep)):
            config.load_kube_config(paths, context or None, settings)
            chosen = config.kube_config.KubeConfigLoader(
                config.kube_config.KubeConfigMerger(paths).config, context or None
            ).current_context
            return namespace or str(chosen["context"].get("namespace") or "default")
        if "KUBERNETES_SERVICE_HOST" in os.environ and not is_named:
            config.load_incluster_config(settings)
            return namespace or _OWN_NAMESPACE.read_text().strip()
    except Exception as error:  # A malformed file gives all kinds.
        raise ApiRefusal(f"Cannot load your Kubernetes settings: {error}") from None
    raise ApiRefusal(f"There is no kubeconfig at {paths}. Set KUBECONFIG to the one that kubectl uses.")


async def _in_daemon_thread(wait: Callable[[], Any]) -> Any:
    """Like `asyncio.to_thread`, but closing the loop does not wait for the thread."""
    future = asyncio.get_running_loop().create_future()

    def run() -> None:
        try:
            settle_threadsafe(future, wait(), None)
        except Exception as error:
            settle_threadsafe(future, None, error)

    threading.Thread(target=run, name="actorrt pod log", daemon=True).start()
    return await future
