"""Electing the agent that serves, through the JSON gateway of etcd's v3 API."""

import base64
import http.client
import json
import ssl
from typing import Any

from actorrt.launch.errors import LaunchError
from actorrt.launch.settings import Rendezvous

LEASE_S = 5
_TIMEOUT_S = 3.0


def _encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


class Election:
    """One key holds the head's address, under its agent's lease. Calls block; an outage is an OSError."""

    def __init__(self, rendezvous: Rendezvous) -> None:
        conf = rendezvous.conf
        self._host, self._port = rendezvous.host, rendezvous.port
        self._key = _encoded(f"{conf.get('etcd_prefix', '/actorrt').rstrip('/')}/{rendezvous.run_id}/head")
        self._lease: str | None = None
        self._tls: ssl.SSLContext | None = None
        if (protocol := conf.get("protocol", "http")) not in ("http", "https"):
            raise LaunchError(f"protocol in --rdzv-conf must be http or https, not {protocol!r}.")
        if protocol == "https":
            try:
                self._tls = ssl.create_default_context(cafile=conf.get("ca_cert", conf.get("cacert")))
                if certificate := conf.get("ssl_cert", conf.get("cert")):
                    self._tls.load_cert_chain(certificate, conf.get("ssl_cert_key", conf.get("key")))
            except OSError as error:
                raise LaunchError(f"Cannot load the certificates in --rdzv-conf: {error}.") from None

    def campaign(self, address: str) -> str:
        """The winner's address. For the winner, this also renews its lease."""
        if self._lease is None or not self._post("lease/keepalive", ID=self._lease)["result"].get("TTL"):
            self._lease = self._post("lease/grant", TTL=LEASE_S)["ID"]
        answer = self._post(
            "kv/txn",
            compare=[{"key": self._key, "target": "CREATE", "create_revision": 0}],
            success=[{"request_put": {"key": self._key, "value": _encoded(address), "lease": self._lease}}],
            failure=[{"request_range": {"key": self._key}}],
        )
        return address if answer.get("succeeded") else _value(answer["responses"][0]["response_range"]) or ""

    def leader(self) -> str | None:
        return _value(self._post("kv/range", key=self._key))

    def resign(self) -> None:
        if (lease := self._lease) is not None:
            self._lease = None
            self._post("lease/revoke", ID=lease)

    def _post(self, path: str, **fields: Any) -> Any:
        connection = (
            http.client.HTTPSConnection(self._host, self._port, timeout=_TIMEOUT_S, context=self._tls)
            if self._tls
            else http.client.HTTPConnection(self._host, self._port, timeout=_TIMEOUT_S)
        )
        try:
            connection.request("POST", f"/v3/{path}", json.dumps(fields))
            response = connection.getresponse()
            body = response.read(1 << 20)
            if response.status == 200 and _is_from_etcd(answer := json.loads(body)):
                return answer
            problem = f"{response.status} {body[:200].decode(errors='replace').strip()}"
            # A stream, such as the keep-alive's, carries its error in an answer of status 200.
            is_outage = response.status >= 500 or (response.status, path) == (200, "lease/keepalive")
            if is_outage or path == "lease/revoke" or "lease not found" in problem:
                raise OSError(problem)
        except (ssl.SSLCertVerificationError, http.client.BadStatusLine, ValueError) as error:
            if isinstance(error, ConnectionError):
                raise
            problem = str(error)
        except http.client.HTTPException as error:
            raise OSError(str(error)) from None
        finally:
            connection.close()
        raise LaunchError(
            f"{self._host}:{self._port} does not answer as etcd 3.4 or later does ({problem!r}). "
            "Check --rdzv-endpoint, and protocol and ca_cert in --rdzv-conf."
        )


def _is_from_etcd(answer: object) -> bool:
    found = answer.get("result", answer) if isinstance(answer, dict) else None
    return isinstance(found, dict) and "header" in found


def _value(found: dict[str, Any]) -> str | None:
    return base64.b64decode(found["kvs"][0]["value"]).decode() if found.get("kvs") else None
