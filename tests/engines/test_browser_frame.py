"""The dashboard's frame in Chromium: signing in, staleness, the list of runs and comparisons."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import actorrt
from actorrt import train, tune
from tests.dashboard.scenes import dashboard
from tests.engines.browser import chart, screenshot, trial_ids

pytestmark = pytest.mark.engines

ODD = "it's $(lr) & more"


@pytest.fixture(scope="module")
def storage(tmp_path_factory):
    def fit(config):
        print(f"lr is {config['lr']}")
        if config["lr"] < 0:
            raise ValueError("lr must be positive")
        for epoch in range(12):
            loss = float("nan") if config["lr"] > 1 and epoch > 7 else 1 / (1 + config["lr"] * epoch)
            actorrt.report(
                {"epoch": epoch, "loss": loss, "val/precision": 1 - 0.8**epoch / (1 + config["lr"])}
            )

    async def make():
        common = {"storage": folder, "progress": False}
        async with actorrt.init(num_cpus=2):
            for name, lr in (("base", 0.5), (ODD, 2)):
                await train.run(fit, {"lr": lr, "width": 64}, num_workers=1, name=name, **common)
            for name, rates in (("search", [0.1, 0.9, -1]), ("again", [0.25])):
                await tune.run(
                    fit, {"lr": tune.grid_search(rates)}, metric="loss", mode="min", name=name, **common
                )

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTORRT_HOME", str(tmp_path_factory.mktemp("home")))
        folder = tmp_path_factory.mktemp("runs")
        actorrt.block(make())
    return folder


def row(page, text):
    return page.get_by_role("row").filter(has_text=text)


def test_the_token_is_checked_and_reaches_no_other_port(page, expect, storage):
    received = []

    class Neighbour(BaseHTTPRequestHandler):
        def do_GET(self):
            received.append(f"{self.requestline}{self.headers}")
            self.send_response_only(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(b"<p>Another user's server")

    with dashboard("--storage", storage) as link, ThreadingHTTPServer(("127.0.0.1", 0), Neighbour) as other:
        base, _, token = link.partition("?token=")
        page.goto(base)
        expect(page.get_by_label("Token")).to_be_focused()
        expect(page.get_by_text("That token is wrong")).to_be_hidden()
        page.keyboard.type("crt é\n")  # None of these is taken for a key of the page.
        expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
        screenshot(page, "sign-in")
        page.goto(f"{link[:-1]}#/runs/base")
        expect(page.get_by_role("alert")).to_contain_text("That token is wrong")
        page.get_by_label("Token").fill(link)
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", level=1)).to_have_text("base")

        threading.Thread(target=other.serve_forever, daemon=True).start()
        try:
            page.evaluate("url => location = url", f"http://127.0.0.1:{other.server_port}/")
            expect(page.get_by_text("Another user's server")).to_be_visible()
        finally:
            other.shutdown()
        assert received and not re.search(f"{token}|cookie|{base}", "".join(received), re.IGNORECASE)
        assert page.evaluate("[localStorage.length, document.cookie, document.referrer]") == [0, "", ""]
        page.goto(base)
        expect(row(page, "search")).to_be_visible()


def test_runs_are_listed_picked_and_compared_by_a_link(page, expect, storage):
    with dashboard("--storage", storage) as link:
        page.goto(link)
        expect(row(page, "base")).to_contain_text("loss 0.1538")
        expect(row(page, ODD).locator("span.problem")).to_have_text("NaN")
        expect(row(page, "search")).to_contain_text("best loss 0.09174")
        for name in ("base", ODD, "search", "again"):
            page.get_by_label(f"Compare {name}").check()
            expect(page.get_by_label(f"Drop {name}")).to_be_visible()
        page.get_by_label("Drop again").click()
        page.reload()
        expect(page.get_by_role("checkbox", checked=True)).to_have_count(3)
        screenshot(page, "runs")
        page.get_by_role("link", name="Compare 3 runs").click()
        expect(chart(page, "loss")).to_have_attribute("data-series", "3")
        expect(chart(page, "loss").locator(".legend > *")).to_have_text(
            ["base", ODD, "search, trial 00001", re.compile("NaN")]
        )
        screenshot(page, "comparison")
        page.get_by_label("Drop search").click()
        page.get_by_role("searchbox").fill("loss")
        page.get_by_label("Horizontal axis").select_option("seconds")
        expect(page.locator(".chart")).to_have_count(1)
        page.reload()
        expect(page.locator(".chart")).to_have_attribute("data-series", "2")
        expect(page.get_by_label("Horizontal axis")).to_have_value("seconds")
        config = page.locator("tbody", has_text="Config that differs")
        expect(config.locator("tr > *")).to_have_text(["Config that differs", "lr", "0.5", "2"])
        page.goto(f"{link}#/compare?pick=base/gone")
        expect(page.locator("main")).to_contain_text("There is no run in")


def test_a_page_follows_a_new_run_of_its_name_and_says_when_it_is_stale(page, expect, storage, tmp_path):
    shutil.copytree(storage / "search", run := tmp_path / "runs" / ODD)
    shutil.copytree(storage / "again", tmp_path / "next")
    with dashboard("--storage", run.parent) as link:
        page.goto(link)
        page.get_by_role("link", name=ODD).click()
        expect(page.locator(".command code")).to_have_text(
            f"name={ODD!r}, storage={str(run.parent)!r}, retry_errored=True"
        )
        trial_ids(page).get_by_text("00000").click()
        expect(page.get_by_role("log")).to_have_text("lr is 0.1")
        run.rename(tmp_path / "old")
        (tmp_path / "next").rename(run)
        expect(page.get_by_role("log")).to_have_text("lr is 0.25")
        expect(trial_ids(page)).to_have_text(["00000"])
        expect(page.locator(".drawer section", has=chart(page, "loss"))).to_contain_text("0.2667")
        expect(page.locator(".command")).to_have_count(0)
        expect(page.get_by_role("alert")).to_be_hidden()
    page.keyboard.press("Escape")
    expect(page.locator(".drawer")).to_be_hidden()
    page.mouse.wheel(0, 2000)
    expect(page.get_by_role("alert")).to_contain_text("No answer from the dashboard. What you see is from")
    expect(page.get_by_role("alert")).to_be_in_viewport()


def test_the_copied_commands_cancel_and_resume_a_sweep(page, expect, tmp_path):
    (folder := tmp_path / ODD).mkdir()
    wait = f"until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo loss=1"
    (folder / "a sweep.yaml").write_text(
        f"command: [sh, -c, '{wait}']\nspace: {{x: 1}}\npattern: 'loss=(\\S+)'"
    )
    shell = {
        "shell": True,
        "env": os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"},
    }
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])

    def copy_and_run(label):
        page.get_by_role("group", name=label, exact=True).get_by_role("button", name="Copy").click()
        expect(page.get_by_role("button", name="Copied")).to_be_visible()
        subprocess.run(page.evaluate("navigator.clipboard.readText()"), check=True, timeout=60, **shell)

    start = shlex.join(["exec", "actorrt", "tune", "a sweep.yaml", "--name", ODD])
    with dashboard() as link, subprocess.Popen(start, cwd=folder, **shell):
        try:
            page.goto(link)
            page.get_by_role("link", name=ODD).click()
            copy_and_run("To cancel")
            expect(page.locator("h1 + .pill")).to_have_text("cancelled")
            screenshot(page, "cancelled")
        finally:
            (tmp_path / "go").touch()
        copy_and_run("To resume")
        expect(page.locator("h1 + .pill")).to_have_text("finished")
