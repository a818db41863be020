"""The dashboard in real Chromium."""

import contextlib
import os
import re
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import actorrt
from actorrt import tune
from tests.dashboard.conftest import runs  # noqa: F401
from tests.dashboard.scenes import MARKUP, dashboard, gated
from tests.engines.browser import chart, trial_ids
from tests.support import cli, run_script, start_script

pytestmark = pytest.mark.engines


def test_a_sweep_is_sorted_filtered_and_shared_by_its_address(page, expect, runs):  # noqa: F811
    with dashboard("--storage", runs) as link:
        page.goto(link)
        page.get_by_role("link", name="grid").click()
        assert "token" not in page.url
        expect(trial_ids(page).first).to_have_text("00003")
        expect(chart(page, "Learning curves")).to_have_attribute("data-series", "9")
        expect(chart(page, "Parallel coordinates")).to_have_attribute("data-series", "8")
        for label in ("Best so far", "Slice of x"):
            expect(chart(page, label).locator("canvas")).to_be_visible()
        page.get_by_role("searchbox").fill("nope>1")
        expect(page.get_by_text('No column is named "nope".')).to_be_visible()
        page.get_by_role("searchbox").fill("x >= 6 status!=error")
        for order in ("ascending", "descending"):
            page.get_by_role("button", name=re.compile(r"^x\b")).click()
            expect(page.get_by_role("columnheader", name=re.compile(r"^x\b"))).to_have_attribute(
                "aria-sort", order
            )
        expect(trial_ids(page)).to_have_text(["00008", "00007", "00006"])
        expect(chart(page, "Learning curves")).to_have_attribute("data-series", "3")
        trial_ids(page).nth(1).click()
        shared = page.url

        page.evaluate("localStorage.clear()")
        page.goto("about:blank")
        page.goto(shared)
        page.get_by_label("Token").fill(link.partition("token=")[2])
        page.keyboard.press("Enter")
        expect(trial_ids(page)).to_have_text(["00008", "00007", "00006"])
        drawer = page.get_by_role("complementary", name="Trial")
        expect(drawer.get_by_role("log")).to_have_text(f"x is 7 {MARKUP}")
        expect(drawer.get_by_text("checkpoint_000003-0")).to_be_visible()
        expect(drawer.get_by_role("heading", name=f"val/{MARKUP}")).to_be_visible()


def test_the_mouse_brushes_axes_and_opens_points(page, expect, runs):  # noqa: F811
    with dashboard("--storage", runs) as link:
        page.goto(f"{link}#/runs/grid")
        expect(chart(page, "Learning curves")).to_have_attribute("data-series", "9")
        axis = page.locator(".grip").first.bounding_box()
        page.mouse.move(axis["x"] + 14, axis["y"] + axis["height"] * 0.55)
        page.mouse.down()
        page.mouse.move(axis["x"] + 14, axis["y"] + axis["height"], steps=3)
        page.mouse.up()
        expect(trial_ids(page)).to_have_text(["00003", "00002", "00001", "00000"])
        expect(chart(page, "Learning curves")).to_have_attribute("data-series", "4")
        area = chart(page, "Learning curves").locator(".u-over")
        box = area.bounding_box()
        area.click(position={"x": box["width"] - 15, "y": box["height"] - 10})
        expect(page.get_by_role("heading", name="Trial 00003")).to_be_visible()


def test_the_keyboard_reaches_a_trials_error_and_the_theme(page, expect, runs):  # noqa: F811
    with dashboard("--storage", runs) as link:
        page.goto(f"{link}#/runs/grid")
        expect(trial_ids(page)).to_have_count(12)
        page.keyboard.type("/status=error")
        expect(trial_ids(page)).to_have_count(3)
        for key in ("Enter", "ArrowDown", "Enter"):
            page.keyboard.press(key)
        expect(page.locator(".drawer pre").first).to_contain_text(f"ValueError: too big: 10 {MARKUP}")
        page.keyboard.press("j")
        expect(page.get_by_role("heading", name="Trial 00011")).to_be_visible()
        page.keyboard.press("Escape")
        expect(page.locator(".drawer")).to_be_hidden()
        page.keyboard.press("t")
        page.reload()
        expect(page.locator("body")).to_have_css("background-color", "rgb(14, 16, 22)")
        page.keyboard.press("r")
        page.get_by_role("link", name="onerror").click()
        expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP.replace("/", ""))


def test_lineage_and_the_training_timeline(page, expect, runs):  # noqa: F811
    with dashboard("--storage", runs) as link:
        page.goto(f"{link}#/runs/pbt")
        exploits = sum(len(trial.lineage) for trial in tune.load(runs / "pbt"))
        expect(page.get_by_role("group", name="Lineage").locator("circle")).to_have_count(exploits)
        page.goto(f"{link}#/runs/ddp")
        timeline = page.get_by_role("group", name="Timeline")
        for part, count in ((".generation", 2), (".ending[data-tone=bad]", 1), (".commit", 2)):
            expect(timeline.locator(part)).to_have_count(count)
        expect(timeline).to_contain_text("% useful")
        expect(page.locator(".tile", has_text="Slowest rank").locator(".figure")).to_have_text("1")
        expect(chart(page, "loss")).to_have_attribute("data-series", "1")
        page.get_by_label("Which log").select_option("0/rank-1.log")
        expect(page.get_by_role("log")).to_contain_text("rank 1 of generation 1")


def test_empty_pages_fill_in_as_a_sweep_runs(page, expect, tmp_path):
    with ThreadPoolExecutor(1) as thread:
        with dashboard() as link:
            page.goto(f"{link}#/runs/live")
            expect(page.get_by_text("There is no run in")).to_be_visible()
            page.keyboard.press("r")
            expect(page.get_by_text("No runs yet")).to_be_visible()
            sweep = thread.submit(actorrt.block, tune.run(gated(tmp_path), {}, name="live", progress=False))
            try:
                page.get_by_role("link", name="live").click()
                expect(chart(page, "Learning curves")).to_contain_text("No results yet.")
                trial_ids(page).first.click()
                for number in (1, 2):
                    (tmp_path / str(number)).touch()
                    expect(page.locator(".drawer")).to_contain_text(f"{number} iteration")
                expect(page.get_by_role("log")).to_have_text("passed gate 1\npassed gate 2")
                expect(chart(page, "Learning curves")).to_have_attribute("data-series", "1")
            finally:
                for number in (1, 2, 3):
                    (tmp_path / str(number)).touch()
            sweep.result()
            expect(page.locator("h1 + .pill").first).to_have_text("finished")
        expect(page.get_by_text("No answer from the dashboard")).to_be_visible()


def test_the_cluster_page(page, expect, tmp_path, fake_nvml):
    types = "node_types: {small: {resources: {CPU: 1}, labels: {region: us}, min_workers: 1, max_workers: 1}}"
    (tmp_path / "cluster.yaml").write_text(types)
    source = """
        import asyncio, sys, actorrt
        class Learner: pass
        async def main():
            async with actorrt.init("auto"):
                first = await actorrt.options(num_cpus=1, name=sys.argv[1]).spawn(Learner)
                second = await actorrt.options(num_gpus=0.5).spawn(Learner)
                # With no time limit, a wait for the program's own CPU would soon fail.
                await asyncio.wait_for(actorrt.options(num_cpus=1).spawn(Learner), 600)
        asyncio.run(main())
    """
    with dashboard() as link, contextlib.ExitStack() as stack:
        page.goto(f"{link}#/cluster")
        expect(page.get_by_text("No cluster", exact=True)).to_be_visible()
        cli(
            "start",
            "--head",
            "--port",
            0,
            "--num-cpus",
            0,
            "--autoscale",
            tmp_path / "cluster.yaml",
            env=fake_nvml,
        )
        stack.callback(cli, "stop", "--force")
        stack.callback(stack.enter_context(start_script(tmp_path, source, MARKUP)).kill)
        for text in (MARKUP, "region=us", "50% reserved", "% busy", "cores busy", "small"):
            expect(page.locator("main").get_by_text(text).first).to_be_visible()
        expect(page.locator("section", has_text="and why")).to_contain_text("CPU")
        expect(page.locator("section", has_text="latest first").locator("dd").first).to_contain_text("small")
        if folder := os.environ.get("SCREENSHOTS"):
            page.screenshot(path=f"{folder}/cluster.png", full_page=True)
        page.get_by_role("searchbox").fill("region=us")
        expect(page.get_by_role("grid", name="Actors").locator(".rows [role=row]")).to_have_count(1)


@contextlib.contextmanager
def proxy(target, prefix):
    """Strips `prefix` and rewrites Host, as many proxies do. Gives its own address."""

    class Unfollowed(urllib.request.HTTPRedirectHandler):
        def redirect_request(self, *_):
            return None

    class Relay(BaseHTTPRequestHandler):
        def do_GET(self):
            if not self.path.startswith(prefix):
                return self.send_error(404)
            headers = {name: value for name, value in self.headers.items() if name != "Host"}
            asked = urllib.request.Request(target + self.path.removeprefix(prefix), headers=headers)
            try:
                answer = urllib.request.build_opener(urllib.request.ProxyHandler({}), Unfollowed).open(asked)
            except urllib.error.HTTPError as error:
                answer = error
            with answer:
                self.send_response_only(answer.status)
                for name, value in answer.headers.items():
                    self.send_header(name, value)
                self.end_headers()
                return self.wfile.write(answer.read())

    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}{prefix}"
        server.shutdown()


def test_it_works_under_a_prefix_whether_or_not_a_proxy_strips_it(page, expect, runs):  # noqa: F811
    with dashboard("--storage", runs, "--path-prefix", "user/me") as link:
        target, _, query = link.partition("?")
        with proxy(target, "/proxy/1/") as through:
            for base in (through, target.rstrip("/")):
                page.goto(f"{base}?{query}#/runs/grid")
                expect(trial_ids(page).first).to_have_text("00003")


@pytest.mark.parametrize("name", ["grid", "ddp"])
def test_a_report_stands_alone(page, expect, runs, tmp_path, name):  # noqa: F811
    (report := tmp_path / "report.html").write_text(cli("show", runs / name, "--html").stdout)
    page.goto(report.as_uri())
    if name == "grid":
        expect(chart(page, "Learning curves")).to_have_attribute("data-series", "8")
        trial_ids(page).first.click()
    expect(chart(page, "loss")).to_have_attribute("data-series", "1")
    expect(page.get_by_role("log")).to_contain_text(MARKUP if name == "grid" else "rank 0 of generation 1")


def test_a_map_shows_its_counts_and_errors(page, expect, tmp_path):
    call = 'actorrt.map(lambda n: 1 / (n % 4), range(8), name="m", storage="runs", return_exceptions=True)'
    run_script(tmp_path, f"import actorrt; list({call})")
    with dashboard("--storage", tmp_path / "runs") as link:
        page.goto(link)
        expect(page.get_by_text("6 of 8 done, 2 failed")).to_be_visible()
        page.get_by_role("link", name="m", exact=True).click()
        expect(page.get_by_text("of 8 items")).to_be_visible()
        expect(page.locator("summary", has_text="ZeroDivisionError")).to_contain_text("2 items")
