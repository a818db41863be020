"""Who may ask: a holder of the token, by a name that is ours, and not on behalf of another site."""

import hashlib
import hmac
import ipaddress
from collections.abc import Iterable
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler

_COOKIE_S = 30 * 24 * 3600
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src 'self' data:; form-action 'self'; base-uri 'none'; frame-ancestors 'self'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def link_token(token: bytes) -> str:
    """What links and cookies hold. It opens the dashboard, and cannot be used to run code."""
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
    def __init__(self, token: bytes, allowed_hosts: Iterable[str], sign_in_page: str) -> None:
        self._link_token = link_token(token)
        self._secrets = (self._link_token.encode(), token)
        # Browsers share cookies between ports, so two users' tunnels need two names.
        self._cookie = "actorrt-" + hashlib.sha256(self._secrets[0]).hexdigest()[:8]
        self._allowed_hosts = set(allowed_hosts)
        self._sign_in_page = sign_in_page

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        if problem := self._foreign(request):
            return web.json_response({"error": problem}, status=403)
        route = request.match_info.route.name
        if route == "page" and self._is_right(request.query.get("token")):
            # With no Path, it is for the folder that the browser sees, whatever a proxy strips.
            cookie = f"{self._cookie}={self._link_token}; Max-Age={_COOKIE_S}; HttpOnly; SameSite=Lax"
            return web.Response(status=303, headers={"Location": "./", "Set-Cookie": cookie})
        scheme, _, bearer = request.headers.get("Authorization", "").partition(" ")
        given = (request.cookies.get(self._cookie), bearer if scheme.lower() == "bearer" else None)
        if route in ("public", "slash") or any(map(self._is_right, given)):
            return await handler(request)
        challenge = {"WWW-Authenticate": "Bearer"}
        if route == "page":
            return web.Response(
                status=401, text=self._sign_in_page, content_type="text/html", headers=challenge
            )
        problem = (
            "Open the link that `actorrt dashboard` printed, or send its token as `Authorization: Bearer`."
        )
        return web.json_response({"error": problem}, status=401, headers=challenge)

    @staticmethod
    async def add_headers(request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")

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
