"""The dashboard's web server. The page's links are all relative, so it works wherever a proxy puts it."""

import contextlib
import errno
import os
import re
import socket
from collections.abc import AsyncIterator, Iterable

from aiohttp import web

from actorrt.catalog.library import Library
from actorrt.dashboard import assets
from actorrt.dashboard.api import Api, explain_errors
from actorrt.dashboard.cluster import ClusterWatch
from actorrt.dashboard.guard import Guard, host_name, is_loopback, link_token
from actorrt.errors import ActorrtError
from actorrt.wire import sockets

DEFAULT_PORT = 8270
_PORTS_TRIED = 20
_EVERY_ADDRESS = ("0.0.0.0", "::")


@contextlib.asynccontextmanager
async def serving(
    storage: str,
    address: str,
    token: bytes,
    *,
    host: str = "127.0.0.1",
    port: int | None = None,
    path_prefix: str = "",
    allowed_hosts: Iterable[str] = (),
) -> AsyncIterator[str]:
    """Gives the link that signs in. With no `port`, it is the first free one from `DEFAULT_PORT`."""
    prefix = _checked_prefix(path_prefix)
    shown_host = socket.gethostname() if host in _EVERY_ADDRESS else host
    names = [*map(_checked_host, allowed_hosts), *([] if is_loopback(host) else [shown_host.lower()])]
    guard = Guard(token, names)
    api = Api(Library(storage), ClusterWatch(address, token))
    app = web.Application(middlewares=[guard.check, explain_errors])
    app.on_response_prepare.append(guard.add_headers)
    app.add_routes([*_page_routes(prefix, token), *api.routes(prefix)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)  # A log would hold the token.
    await runner.setup()
    try:
        with _listen(host, port) as sock:
            await web.SockSite(runner, sock).start()
            place = sockets.join_address(shown_host, sock.getsockname()[1])
            try:
                yield f"http://{place}{prefix}?token={link_token(token)}"
            finally:
                await runner.cleanup()
    finally:
        await api.close()


def _page_routes(prefix: str, token: bytes) -> list[web.RouteDef]:
    index, files = assets.text_of("index.html"), {name: assets.text_of(name) for name in assets.names()}

    async def page(request: web.Request) -> web.Response:
        return web.Response(text=index, content_type="text/html")

    async def static(request: web.Request) -> web.Response:
        if (name := request.match_info["name"]) not in files:
            raise web.HTTPNotFound
        return web.Response(text=files[name], content_type=assets.CONTENT_TYPES[os.path.splitext(name)[1]])

    async def sign_in(request: web.Request) -> web.Response:
        """Gives the token that the browser may keep, in case the user has typed the cluster's."""
        return web.json_response({"token": link_token(token)})

    async def add_slash(request: web.Request) -> web.Response:
        query = request.rel_url.raw_query_string
        return web.Response(status=308, headers={"Location": prefix + (f"?{query}" if query else "")})

    routes = [
        web.get(prefix, page, name="page"),
        web.get(prefix + "static/{name:.+}", static, name="static"),
        web.get(prefix + "api/v1/sign-in", sign_in),
    ]
    return routes + ([web.get(prefix.rstrip("/"), add_slash, name="slash")] if prefix != "/" else [])


def _checked_prefix(path_prefix: str) -> str:
    parts = [part for part in path_prefix.split("/") if part]
    if not all(re.fullmatch(r"[\w.~@:+-]+", part, re.ASCII) and part.strip(".") for part in parts):
        raise ValueError(f"--path-prefix must be a plain path, such as /proxy/8270, not {path_prefix!r}.")
    return "/".join(["", *parts, ""])


def _checked_host(given: str) -> str:
    if not (name := host_name(given)) or "*" in name:
        raise ValueError(f"--allow-host must be one host's name, such as hub.example.org, not {given!r}.")
    return name


def _listen(host: str, port: int | None) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    for candidate in range(DEFAULT_PORT, DEFAULT_PORT + _PORTS_TRIED) if port is None else [port]:
        try:
            return socket.create_server((host, candidate), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise ActorrtError(
                    f"Cannot listen on {host}: {error.strerror}. Check --host and --port."
                ) from None
    raise ActorrtError(
        f"Port {port or DEFAULT_PORT} is taken. Choose another with --port, or any with --port 0."
    )
