"""The dashboard in Chromium, with odd data and with runs that change under the user's hands."""

import contextlib
import json
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import actorrt
from actorrt import train, tune
from tests.dashboard.scenes import dashboard
from tests.engines.browser import chart, trial_ids

pytestmark = pytest.mark.engines

INF, NAN = float("inf"), float("nan")


@pytest.fixture(scope="module")
def odd(tmp_path_factory):
    def replay(config):
        for loss in config["losses"]:
            actorrt.report({"loss": loss})

    def alternate(config):
        for step in (1, 2):
            actorrt.report({"accuracy": step})
            actorrt.report({"loss": config["near"] / step})

    extremes = [[1, 1e300, 1.7e308], [-1.7e308, 5e-324], [1, -INF], [1, INF], [1, 3e38]]
    space = {
        "near": tune.grid_search([1000 + n / 1000 for n in range(8)]),
        "extra": tune.sample_from(lambda it: {"beta": 0.9} if it["near"] > 1000.0035 else {"tag": "same"}),
        "depth": tune.sample_from(lambda it: None if it["near"] > 1000.0015 else ["a", "b"]),
    }

    async def make():
        common = {"storage": storage, "progress": False}
        ranked = {"metric": "loss", "mode": "min", **common}
        async with actorrt.init(num_cpus=2):
            await tune.run(replay, {"losses": tune.grid_search(extremes)}, name="extreme", **ranked)
            await tune.run(replay, {"losses": [2, 1, NAN]}, name="diverged", **ranked)
            await tune.run(alternate, space, name="mixed", **common)
            await train.run(replay, {"losses": [2, 1]}, num_workers=1, name="plain", **common)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTORRT_HOME", str(tmp_path_factory.mktemp("home")))
        storage = tmp_path_factory.mktemp("runs")
        actorrt.block(make())
    return storage


@contextlib.contextmanager
def steered(folder):
    """A sweep of three trials. Gives a function that has one of them print, report or fail."""
    counts = [0, 0, 0]

    def fit(config):
        for number in range(100):
            while not (order := folder / f"{config['n']}-{number}").exists():
                time.sleep(0.005)
            if (what := json.loads(order.read_text())) is None:
                raise ValueError("told to")
            print(what, end="", flush=True) if isinstance(what, str) else actorrt.report({"loss": what})

    def tell(trial, *orders):
        for what in orders:
            (draft := folder / "draft").write_text(json.dumps(what))
            draft.rename(folder / f"{trial}-{counts[trial]}")
            counts[trial] += 1

    async def sweep():
        async with actorrt.init(num_cpus=3):
            with contextlib.suppress(tune.TuneError):
                space = {"n": tune.grid_search([0, 1, 2])}
                await tune.run(fit, space, metric="loss", mode="min", name="live", progress=False)

    with ThreadPoolExecutor(1) as thread:
        ended = thread.submit(actorrt.block, sweep())
        try:
            yield tell
        finally:
            for trial in range(3):
                tell(trial, None)
        ended.result()


def brush(page, axis, start, end):
    box = page.locator(".grip").nth(axis).bounding_box()
    page.mouse.move(box["x"] + 14, box["y"] + box["height"] * start)
    page.mouse.down()
    page.mouse.move(box["x"] + 14, box["y"] + box["height"] * end, steps=3)
    page.mouse.up()


def test_extreme_numbers_are_drawn_sorted_and_filtered(page, expect, odd):
    with dashboard("--storage", odd) as link:
        page.goto(f"{link}#/runs/extreme")
        expect(trial_ids(page)).to_have_text(["00002", "00001", "00004", "00000", "00003"])
        page.get_by_role("button", name="Log scale").click()
        page.get_by_role("searchbox").fill("loss>1e300")
        expect(trial_ids(page)).to_have_text(["00000", "00003"])
        expect(chart(page, "Learning curves")).to_have_attribute("data-series", "2")


def test_a_metric_has_curves_though_no_last_report_has_a_number_for_it(page, expect, odd):
    with dashboard("--storage", odd) as link:
        page.goto(f"{link}#/runs/diverged")
        expect(chart(page, "Learning curves")).to_have_attribute("data-series", "1")
        expect(chart(page, "Learning curves")).to_contain_text("NaN")
        expect(chart(page, "Best so far")).to_contain_text("NaN")
        page.goto(f"{link}#/runs/mixed?metric=accuracy")
        expect(page.get_by_label("Metric", exact=True)).to_have_value("accuracy")
        expect(chart(page, "Learning curves")).to_have_attribute("data-series", "8")


def test_close_conditional_and_none_parameters_are_shown_and_brushed(page, expect, odd):
    with dashboard("--storage", odd) as link:
        page.goto(f"{link}#/runs/mixed?sort=id")
        expect(page.get_by_role("columnheader", name="extra/beta")).to_be_visible()
        expect(page.get_by_role("gridcell", name="None")).to_have_count(6)
        expect(page.get_by_role("gridcell", name="1000.001", exact=True)).to_be_visible()
        axes = page.locator(".layers .title title").all_text_contents()
        brush(page, axes.index("near"), 0.48, 1)
        expect(trial_ids(page)).to_have_text(["00000", "00001", "00002", "00003"])
        brush(page, axes.index("depth"), 0.55, 1)
        expect(trial_ids(page)).to_have_text(["00000", "00001"])


def test_the_address_may_be_wrong_and_back_undoes_each_step(page, expect, odd):
    with dashboard("--storage", odd) as link:
        page.goto(f"{link}#/runs/extreme?mode=no&x=no&sort=no&pick=no,1,99&trial=")
        expect(trial_ids(page).first).to_have_text("00002")
        expect(page.get_by_label("Direction")).to_have_value("min")
        expect(page.get_by_label("Horizontal axis")).to_have_value("iteration")
        expect(drawer := page.locator(".drawer")).to_be_hidden()
        page.goto(f"{link}#/runs/extreme?trial=00004")
        expect(drawer).to_contain_text("Trial 00004")
        page.keyboard.press("j")
        expect(drawer).to_contain_text("Trial 00000")
        page.keyboard.press("Escape")
        expect(drawer).to_be_hidden()
        page.go_back()
        expect(drawer).to_be_visible()


def test_a_run_is_deleted_and_replaced_while_it_is_open(page, expect, odd, tmp_path):
    shutil.copytree(odd / "mixed", run := tmp_path / "runs" / "run")
    with dashboard("--storage", run.parent) as link:
        page.goto(f"{link}#/runs/run")
        expect(trial_ids(page)).to_have_count(8)
        shutil.rmtree(run)
        expect(page.locator("main")).to_contain_text("There is no run in")
        # Curves that could not be fetched at first must still come.
        page.route("**/curves?*", lambda route: route.abort(), times=1)
        shutil.copytree(odd / "plain", tmp_path / "whole").rename(run)
        expect(chart(page, "loss")).to_have_attribute("data-series", "1")


def test_updates_leave_a_zoom_an_error_and_a_progress_bar_whole(page, expect, tmp_path):
    with dashboard() as link, steered(tmp_path) as tell:
        page.goto(f"{link}#/runs/live")
        tell(0, 3, 2, 1)
        expect(curves := chart(page, "Learning curves")).to_have_attribute("data-series", "1")
        expect(page.locator(".tiles")).to_contain_text("3 reports")
        box = curves.locator(".u-over").bounding_box()
        middle = (box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
        page.mouse.move(middle[0] - 60, middle[1] - 40)
        page.mouse.down()
        page.mouse.move(middle[0] + 60, middle[1] + 40, steps=3)
        with page.expect_response(lambda it: "/curves" in it.url and "00001" in it.url):
            tell(1, 5, 4)
        expect(page.locator(".tiles")).to_contain_text("5 reports")
        page.mouse.up()
        expect(curves).to_have_attribute("data-series", "2")
        expect(curves).to_have_attribute("data-zoomed", "")
        page.mouse.dblclick(*middle)
        expect(curves).not_to_have_attribute("data-zoomed", "")

        tell(1, None)
        (summary := page.locator("summary")).click()
        assert "trial=" not in page.url
        tell(2, None)
        expect(summary).to_contain_text("2 trials")
        expect(summary).to_be_focused()

        (best := page.get_by_role("link", name="trial 00000")).focus()
        tell(0, 0.5)
        expect(page.locator(".tiles")).to_contain_text("6 reports")
        expect(best).to_be_focused()
        page.keyboard.press("Enter")
        for text, shown in (("go\n\r10%", "go\n10%"), ("\r60%", "go\n60%"), ("\r100%\nok", "go\n100%\nok")):
            tell(0, text)
            expect(page.get_by_role("log")).to_have_text(shown)
