"""What an open dashboard costs a sweep, and how soon it draws a large one. The browser is real Chromium."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from typing import Any

import psutil

import actorrt
from actorrt import tune
from benchmarks.harness.contract import CORES
from benchmarks.systems.base import SweepSystem
from benchmarks.usercode.trials import chatty
from benchmarks.workloads.checks import require, require_equal

_QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]
# The curves, the best so far, the parallel coordinates, and a slice for each of four parameters.
_CHARTS_DRAWN = "document.querySelectorAll('.chart[data-series]:not([data-series=\"0\"])').length === 7"
_PAINTED = "new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))"


@contextlib.asynccontextmanager
async def _browsing() -> AsyncIterator[tuple[Any, str]]:
    """A blank page, and the link to a new dashboard."""
    from playwright.async_api import async_playwright

    command = [sys.executable, "-m", "actorrt", "dashboard", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            async with async_playwright() as playwright:
                browser = await playwright.chromium.launch(
                    executable_path=shutil.which("chromium"), args=_QUIET
                )
                page = await browser.new_page(viewport={"width": 1440, "height": 900})
                yield page, server.stdout.readline().strip()
        finally:
            server.terminate()


async def first_drawing_s(name: str, best_id: str) -> float:
    async with _browsing() as (page, link):
        await page.goto(link.partition("?")[0])  # The browser's own start-up is not timed.
        started_at = time.perf_counter()
        await page.goto(f"{link}#/runs/{name}", wait_until="commit")
        await page.wait_for_function(f"() => {_CHARTS_DRAWN}")
        await page.evaluate(_PAINTED)
        elapsed_s = time.perf_counter() - started_at
        require_equal("the first row", await page.locator(".rows .mono").first.text_content(), best_id)
    return elapsed_s


async def watched_sweeps(system: SweepSystem, reports_each: int, pairs: int) -> dict[str, float]:
    spent_s = {False: 0.0, True: 0.0}
    watching_cpu_s = 0.0
    others = set(psutil.Process().children())
    async with _browsing() as (page, link):
        watchers = set(psutil.Process().children()) - others
        asked: list[str] = []
        page.on("requestfinished", lambda request: "/curves?" in request.url and asked.append(request.url))
        for pair in range(pairs):
            for is_watched in (True, False) if pair % 2 else (False, True):  # Against a drift in speed.
                name = f"{pair}-{is_watched}"
                await page.goto("about:blank")
                if is_watched:
                    await page.goto(f"{link}#/runs/{name}")
                asked.clear()
                before = _cpu_s(watchers)
                spent_s[is_watched] += await _reporting_s(name, reports_each)
                if is_watched:
                    watching_cpu_s += sum(now - before.get(pid, 0) for pid, now in _cpu_s(watchers).items())
                require(bool(asked) == is_watched, "the page did not follow exactly the watched sweep")
    return {
        "reports": 100 * spent_s[False] / spent_s[True],
        "cpu": 100 * watching_cpu_s / (CORES * spent_s[True]),
    }


def _cpu_s(roots: set[psutil.Process]) -> dict[int, float]:
    used = {}
    for process in (it for root in roots for it in (root, *root.children(recursive=True))):
        with contextlib.suppress(psutil.NoSuchProcess):
            used[process.pid] = sum(process.cpu_times()[:2])
    return used


def _trial(config: dict[str, int], **data: Any) -> None:
    for metrics in chatty(config["number"], **data):
        actorrt.report(metrics)


async def _reporting_s(name: str, reports_each: int) -> float:
    data = {"reports": reports_each, "trials": CORES, "meeting_place": tempfile.mkdtemp()}
    space = {"number": tune.grid_search(list(range(CORES)))}
    results = await tune.run(_trial, space, metric="score", mode="max", data=data, name=name, progress=False)
    finished_at = time.monotonic()
    require_equal("reports", [len(trial.history) for trial in results], [reports_each] * CORES)
    return finished_at - min(trial.last_result["started_at"] for trial in results)
