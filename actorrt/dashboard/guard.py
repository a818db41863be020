"""Who may ask: a holder of the token, by a name that is ours, and not on behalf of another site."""

import hashlib
import hmac
import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

# The page sends this. A cookie would go to every port of the host, and a proxy may need Authorization itself.
_TOKEN_HEADER = "X-Actorrt-Token"
_ROUTES_WITHOUT_DATA = ("page", "static", "slash")
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; form-action 'none'; base-uri 'none'; frame-ancestors 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def link_token(token: bytes) -> str:
    """What links hold and browsers keep. It opens the dashboard, and cannot be used to run code."""
    return hmac.new(token, b"actorrt dashboard", hashlib.sha256).hexdigest()[:40]


def host_name(authority: str) -> str:
    """The host's name in an address, with or without scheme and port. It is empty if there is none."""
    try:
        return urlsplit(authority if "://" in authority else f"//{authority}").hostname or ""
    except ValueError:
        return ""


def is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


class Guard:
    def __init__(self, token: bytes, allowed_hosts: Iterable[str]) -> None:
        self._secrets = (link_token(token).encode(), token)
        self._old_cookie = "actorrt-" + hashlib.sha256(self._secrets[0]).hexdigest()[:8]
        self._allowed_hosts = set(allowed_hosts)

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if problem := self._foreign(request):
            return web.json_response({"error": problem}, status=403)
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        given = (request.headers.get(_TOKEN_HEADER), bearer if scheme.lower() == "bearer" else None)
        if request.match_info.route.name in _ROUTES_WITHOUT_DATA or any(map(self._is_right, given)):
            return await handler(request)
        problem = (
            "Open the link that `actorrt dashboard` printed, or send its token as `Authorization: Bearer`."
        )
        return web.json_response({"error": problem}, status=401, headers={"WWW-Authenticate": "Bearer"})

    async def add_headers(self, request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        if request.match_info.route.name == "page" and self._old_cookie in request.cookies:
            # Release 0.1.0 left the token in it for 30 days.
            response.headers["Set-Cookie"] = f"{self._old_cookie}=; Max-Age=0"

    def _is_right(self, given: str | None) -> bool:
        text = (given or "").strip().encode(errors="replace")
        return any(hmac.compare_digest(text, secret) for secret in self._secrets)

    def _foreign(self, request: web.Request) -> str | None:
        """Say why a request is from another site, if it is. Any port will do, since a tunnel changes it."""
        host, origin = request.headers.get("Host", ""), request.headers.get("Origin")
        if not (is_loopback(name := host_name(host)) or name in self._allowed_hosts):
            return f"The host {name!r} is not allowed. If it is yours, start the dashboard with --allow-host."
        is_own = (
            origin is None
            or origin.partition("://")[2] == host
            or request.headers.get("Sec-Fetch-Site") == "same-origin"  # A proxy has rewritten Host.
            or host_name(origin) in self._allowed_hosts
        )
        return None if is_own else f"Requests from {origin!r} are refused. For a proxy, give --allow-host."
