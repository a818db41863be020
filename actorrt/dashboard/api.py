"""The JSON API, which docs/reference/dashboard-api.md describes, and /metrics."""

import asyncio
import gzip
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, cast

from aiohttp import web
from aiohttp.typedefs import Handler

from actorrt._util.startup import collector_paused
from actorrt.catalog.library import Library
from actorrt.catalog.reader import RunReader
from actorrt.dashboard import prometheus
from actorrt.dashboard.cluster import ClusterWatch
from actorrt.dashboard.comparison import RUNS_MAX, Comparisons
from actorrt.dashboard.curves import Curves, only_finite
from actorrt.dashboard.importances import Importances
from actorrt.dashboard.run_page import changed_trials, curves_of, describe, id_of, log_of, sweep_of
from actorrt.errors import ActorrtError
from actorrt.runs.formatting.plain_json import name_meant, to_json
from actorrt.runs.summary import NotFound
from actorrt.storage.metrics import Mode

CURVES_MAX = 200
_LISTING_S = 0.5
_SCRAPE_S = 5.0
_COMPRESSED_FROM_BYTES = 1 << 14


class BadRequest(ActorrtError):
    """A parameter is missing or malformed."""


class Replaced(ActorrtError):
    """The run that was asked for by its id is gone, and another has its name."""


_STATUSES: dict[type, int] = {BadRequest: 400, NotFound: 404, Replaced: 409}


class Api:
    def __init__(self, library: Library, cluster: ClusterWatch) -> None:
        self._library, self._cluster = library, cluster
        self._comparisons = Comparisons(library)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="actorrt-dashboard")
        self._importances = Importances()

    def routes(self, prefix: str) -> list[web.RouteDef]:
        run = "api/v1/runs/{run:[^/]+}"
        handlers: dict[str, Handler] = {
            "metrics": self._metrics,
            "api/v1/cluster": self._overview,
            "api/v1/comparison": self._comparison,
            "api/v1/runs": self._runs,
            run: self._of_run(lambda reader, _: describe(reader)),
            f"{run}/trials": self._of_run(
                lambda reader, asked: changed_trials(reader, asked.query.get("since", ""))
            ),
            f"{run}/trials/{{id}}": self._of_run(
                lambda reader, asked: sweep_of(reader).trial(asked.match_info["id"])
            ),
            f"{run}/curves": self._of_run(partial(_curves, Curves())),
            f"{run}/importances": self._of_run(partial(_importances, self._importances)),
            f"{run}/logs/{{owner}}/{{name}}": self._of_run(_log),
        }
        return [web.get(prefix + path, handler) for path, handler in handlers.items()]

    async def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._importances.close()
        await self._cluster.close()

    async def _metrics(self, request: web.Request) -> web.Response:
        cluster = await self._cluster.overview()
        body = await asyncio.get_running_loop().run_in_executor(
            self._thread, lambda: prometheus.render(cluster, self._library.overviews(_SCRAPE_S)[0])
        )
        return web.Response(body=body, headers={"Content-Type": prometheus.CONTENT_TYPE})

    async def _overview(self, request: web.Request) -> web.Response:
        return _encode(await self._cluster.overview(), request)

    async def _runs(self, request: web.Request) -> web.Response:
        def listing() -> dict[str, Any]:
            runs, unread = self._library.overviews(_LISTING_S)
            return {"storage": self._library.storage, "runs": runs, "unread": unread, "now": time.time()}

        return await self._read(request, listing)

    async def _comparison(self, request: web.Request) -> web.Response:
        names = request.query.getall("run", [])
        if not 2 <= len(set(names)) <= RUNS_MAX:
            raise BadRequest(f"Name 2 to {RUNS_MAX} runs to compare, not {len(set(names))}.")
        return await self._read(request, partial(self._comparisons.of, names))

    def _of_run(self, pick: Callable[[RunReader, web.Request], Any]) -> Handler:
        def read(request: web.Request) -> Any:
            reader = self._library.reader(request.match_info["run"])
            if request.query.get("id", id_of(reader)) != id_of(reader):
                raise Replaced(f"A new run has replaced this one in {reader.run}. Ask again without its id.")
            return pick(reader, request)

        async def handle(request: web.Request) -> web.Response:
            return await self._read(request, partial(read, request))

        return handle

    async def _read(self, request: web.Request, read: Callable[[], Any]) -> web.Response:
        def answer() -> web.Response:
            with collector_paused():  # A large sweep's rows would set off several full collections.
                return _encode(read(), request)

        return await asyncio.get_running_loop().run_in_executor(self._thread, answer)


@web.middleware
async def explain_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        status, problem = 404, f"There is nothing at {request.path}."
    except web.HTTPMethodNotAllowed:
        status, problem = 405, "The dashboard only reads, so use GET."
    except (ActorrtError, OSError) as error:
        status, problem = _STATUSES.get(type(error), 500), str(error)
    return web.json_response({"error": problem}, status=status)


def _encode(value: Any, request: web.Request) -> web.Response:
    body, headers = to_json(value).encode(), {}
    if len(body) >= _COMPRESSED_FROM_BYTES and "gzip" in request.headers.get("Accept-Encoding", ""):
        body, headers = gzip.compress(body, 1), {"Content-Encoding": "gzip"}  # For tunnels.
    return web.Response(body=body, content_type="application/json", headers=headers)


def _curves(curves: Curves, reader: RunReader, request: web.Request) -> dict[str, Any]:
    metrics = request.query.getall("metric", [])
    trial_ids = [it for it in request.query.get("trials", "").split(",") if it]
    if not metrics or (reader.kind.name == "sweep" and not trial_ids):
        raise BadRequest("Name what to draw, as in ?metric=loss, and for a sweep also &trials=00000,00001.")
    if len(metrics) * max(1, len(trial_ids)) > CURVES_MAX:
        raise BadRequest(f"Ask for at most {CURVES_MAX} curves at a time.")
    meant = (name_meant(metric, lambda: reader.summary.details()["metric_names"]) for metric in metrics)
    found = {metric: curves_of(reader, curves, metric, trial_ids) for metric in meant}
    if request.query.get("values") == "all":
        return found
    return {metric: {owner: only_finite(it) for owner, it in each.items()} for metric, each in found.items()}


def _importances(importances: Importances, reader: RunReader, request: web.Request) -> dict[str, Any]:
    metric, mode = request.query.get("metric"), request.query.get("mode") or None
    if metric is None or mode not in ("min", "max", None):
        raise BadRequest("Name a metric, as in ?metric=loss, and if you like &mode=min or &mode=max.")
    meant = name_meant(metric, lambda: reader.summary.details()["metric_names"])
    return importances.ask(reader, meant, cast(Mode | None, mode))


def _log(reader: RunReader, request: web.Request) -> dict[str, Any]:
    start = request.query.get("start")
    if start is not None and not (start.isdecimal() and len(start) < 40):
        raise BadRequest(f"start must be the `end` of an earlier answer, not {start!r}.")
    return log_of(
        reader, request.match_info["owner"], request.match_info["name"], None if start is None else int(start)
    )
