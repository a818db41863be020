"""A sweep's page in Chromium: what it says must be true, and all of a sweep must be within reach."""

import contextlib
import re
import time

import pytest

import actorrt
from actorrt import tune
from actorrt.runs.configs import pack_config
from actorrt.runs.records import VERSION, Begun, Opened, Reported
from actorrt.storage.journal import Journal
from actorrt.storage.run_folder import journal_path, read_description, write_settings
from actorrt.tune import records as r
from actorrt.tune.kind import SWEEP
from actorrt.wire.codec import encode
from tests.dashboard.conftest import runs  # noqa: F401
from tests.dashboard.scenes import dashboard
from tests.engines.browser import chart, screenshot, trial_ids

pytestmark = pytest.mark.engines

MODELS = ["bert-base-cased", "bert-base-uncased", "bert-large-cased", "bert-large-uncased", "roberta-base"]


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    """In "wide", trial 3 turns NaN, 4 turns infinite, and 5 fails with a good loss."""

    def fit(config):
        for epoch in (1, 2, 3):
            loss = config["x"] + 1 / epoch + config["p0"] / 50
            if config["n"] == 5:
                loss = 0.0
            if config["n"] in (3, 4) and epoch == 3:
                loss = float("nan" if config["n"] == 3 else "inf")
            folder = actorrt.new_checkpoint() if (config["n"], epoch) == (5, 1) else None
            if folder:
                (folder / "state").touch()
            early = {"val/precision": config["p1"]} if epoch == 1 else {}
            actorrt.report({"loss": loss, **early}, checkpoint=folder, wait=bool(folder))
        if config["n"] == 5:
            raise MemoryError("CUDA out of memory. Tried to allocate 2 GiB.\nSee the allocator's settings.")

    def trade(config):
        return {"error": (1 - config["x"]) ** 2 + config["y"] / 3, "speed": 1 - config["x"]}

    unit = tune.uniform(0, 1)
    wide = {"n": tune.grid_search(list(range(24))), "model": tune.choice(MODELS), "x": unit}
    wide |= {f"p{number}": unit for number in range(12)}

    async def make():
        common = {"storage": storage, "progress": False, "seed": 0}
        both = {"metric": ["error", "speed"], "mode": ["min", "max"], **common}
        async with actorrt.init(num_cpus=2):
            await tune.run(fit, wide, name="wide", metric="loss", mode="min", **common)
            await tune.run(trade, {"x": unit, "y": unit}, num_samples=30, name="front", **both)

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ACTORRT_HOME", str(tmp_path_factory.mktemp("home")))
        storage = tmp_path_factory.mktemp("runs")
        actorrt.block(make())
    return storage


def tile(page, label):
    return page.locator(".tile", has=page.get_by_text(label, exact=True))


def drag(page, area, start, end):
    """`start` and `end` are shares of the area's width and height."""
    box = area.bounding_box()
    for (across, down), act in ((start, page.mouse.down), (end, page.mouse.up)):
        page.mouse.move(box["x"] + across * box["width"], box["y"] + down * box["height"], steps=3)
        act()


def test_a_wide_sweep_hides_nothing_and_guesses_nothing(page, expect, sweeps):
    results = tune.load(sweeps / "wide")
    with dashboard("--storage", sweeps) as link:
        page.goto(f"{link}#/runs/wide")
        expect(tile(page, "Not finite")).to_contain_text("2 trialsloss is Infinity or NaN")
        expect(chart(page, "Learning curves").locator(".legend")).to_contain_text("NaN")
        axes = chart(page, "Parallel coordinates")
        expect(axes.locator(".grip")).to_have_count(16)
        assert {*MODELS, "not finite"} <= set(axes.locator("text").all_text_contents())
        expect(page.get_by_role("img", name="Slice of")).to_have_count(8)
        page.get_by_role("button", name="Show all").click()
        expect(page.get_by_role("img", name="Slice of")).to_have_count(15)

        box = page.get_by_role("searchbox")
        for text, numbers in (
            ("status=failed", [5]),
            ("id=8", [8]),
            ("n>=3 and n<6", [4, 3, 5]),  # The failed trial is last, although its loss is the lowest.
            ("Trial=00003 or loss=inf, status=done", [4, 3]),
            (f"model={results[7].config['model']} and n=7", [7]),
        ):
            box.fill(text)
            expect(trial_ids(page)).to_have_text([f"{number:05d}" for number in numbers])
        for text, reason in (
            ("x<", "x< needs a value after it."),
            ("0<x<1", "put the column first"),
            ("x=>1", "compare with =, !="),
            ('model="bert', "needs a value"),
            ("(n=1 or n=2)", "Brackets cannot be used."),
            ("status=broken", "No row has status=broken. The values are done, failed."),
        ):
            box.fill(text)
            expect(page.locator("main")).to_contain_text(reason)

        tile(page, "Not finite").get_by_role("link").click()
        expect(page.locator(".rows .problem")).to_have_text(["Infinity", "NaN"])
        trial_ids(page).last.click()
        drawer = page.get_by_role("complementary", name="Trial")
        expect(drawer.locator(".notice")).to_have_text("Its last loss is NaN.")
        expect(drawer.locator("section", has_text="Last values")).to_contain_text("val/precision")
        tile(page, "Failed").get_by_role("link").click()
        expect(drawer.locator("pre").first).to_have_text(re.compile("^MemoryError: CUDA.*settings.$", re.S))
        cost = "after running for .*s, with 3 iterations done. The 2 iterations since its checkpoint at 1 "
        expect(drawer).to_contain_text(re.compile(f"It failed on .* {cost}"))

        box.fill("")
        shares = results.importances()
        meters = page.get_by_role("group", name="Importances").locator("div:not(.bar) > span")
        expect(meters).to_have_text([it for name in shares for it in (name, f"{shares[name]:.0%}")])
        screenshot(page, "sweep-wide")

        page.get_by_label("Metric", exact=True).select_option("val/precision")
        expect(page.get_by_label("Direction").locator(":checked")).to_have_text("no direction")
        expect(trial_ids(page).first).to_have_text("00000")
        page.get_by_label("Direction").select_option("max")
        best = results.best_by("val/precision", "max")
        expect(trial_ids(page).first).to_have_text(best.id)


def test_a_link_holds_the_front_a_brush_a_zoom_and_the_picks(page, expect, sweeps):
    front = [trial.id for trial in tune.load(sweeps / "front").pareto]
    with dashboard("--storage", sweeps) as link:
        page.goto(f"{link}#/runs/front")
        expect(chart(page, "Pareto front").locator(".legend")).to_have_text("dominatedon the front")
        screenshot(page, "sweep-front")
        tile(page, "Pareto front").get_by_role("link").click()
        expect(trial_ids(page)).to_have_text(front)
        drag(page, page.locator(".grip").first, (0.5, 0.01), (0.5, 0.5))
        expect(trial_ids(page)).not_to_have_count(len(front))
        drag(page, chart(page, "Pareto front").locator(".u-over"), (0.1, 0.1), (0.8, 0.8))
        for trial_id in front[:2]:
            page.get_by_label(f"Compare trial {trial_id}").check()
        shown, brush = trial_ids(page).all_text_contents(), page.locator(".brush").first.get_attribute("y")

        address = page.url.partition("#")[2]
        page.goto("about:blank")
        page.goto(f"{link}#{address}")
        expect(trial_ids(page)).to_have_text(shown)
        expect(page.locator(".brush").first).to_have_attribute("y", brush)
        expect(chart(page, "Pareto front")).to_have_attribute("data-zoomed", "")
        legend = page.get_by_role("group", name="Picked trials")
        expect(legend.get_by_role("link")).to_have_text(front[:2])
        screenshot(page, "sweep-picks")
        legend.get_by_label(f"Unpick trial {front[0]}").click()
        expect(legend.get_by_role("link")).to_have_text(front[1:2])
        legend.get_by_role("button", name="Clear picks").click()
        expect(page.locator(".rows :checked")).to_have_count(0)


def test_the_drawer_tells_the_lineage_that_the_chart_traces(page, expect, runs):  # noqa: F811
    with dashboard("--storage", runs) as link:
        page.goto(f"{link}#/runs/pbt?trial=00000")
        lanes, drawer = page.get_by_role("group", name="Lineage"), page.get_by_role("complementary")
        steps = drawer.locator("section", has_text="of its present weights").locator("dt")
        expect(steps.last).to_contain_text("to 00000")
        expect(lanes.locator("circle[data-tone=accent]")).to_have_count(steps.count() - 1)
        expect(chart(page, "Schedule of step")).to_have_attribute("data-series", "1")
        expect(chart(page, "Best so far")).to_have_attribute("data-series", "1")
        covered = lanes.bounding_box()
        assert covered["x"] + covered["width"] < drawer.bounding_box()["x"]


@contextlib.contextmanager
def live_sweep(run, settings):
    """Holds a sweep's journal as its controller would. Gives a function that adds records."""
    run.mkdir(parents=True)
    journal, _ = Journal.open(journal_path(str(run)), kind=SWEEP.schema, version=VERSION)
    write_settings(str(run), SWEEP.name, settings)
    with contextlib.closing(journal):
        yield lambda *records: journal.append([encode(record) for record in records])


def test_a_live_sweep_has_true_progress_and_times_and_rows_that_stay(page, expect, sweeps, tmp_path):
    began = time.time() - 50

    def started(number):
        return r.TrialAdded(number, pack_config({"n": number}), True, {}), r.TrialStarted(number, began)

    def reported(number, loss):
        return Reported(
            number, {"loss": loss, "training_iteration": 1, "time_total_s": 1, "timestamp": began + 1}
        )

    settings = read_description(str(sweeps / "wide"))[1]
    with (
        live_sweep(tmp_path / "runs" / "live", settings) as add,
        dashboard("--storage", tmp_path / "runs") as link,
    ):
        add(Opened("call", began), Begun(None, began, 130))
        for number in range(24):
            add(*started(number), reported(number, 1 + number), r.TrialTerminated(number, began + 2))
        add(*started(24), reported(24, 2.5))
        add(*(r.TrialAdded(number, pack_config({"n": number}), True, {}) for number in range(25, 32)))
        page.goto(f"{link}#/runs/live")
        expect(tile(page, "Trials")).to_contain_text("24 of 130")
        expect(tile(page, "Trials").locator(".bar > span")).to_have_attribute("style", re.compile(r"18\.4"))

        row = page.get_by_role("row").filter(has_text="00024")
        for clock in (tile(page, "Time").locator(".figure"), row.get_by_role("gridcell").last):
            expect(clock).to_have_text(re.compile(r"5\d s|min"))
            expect(clock).not_to_have_text(clock.text_content())

        row.hover()
        add(reported(24, 0.25))
        expect(row).to_contain_text("0.25")
        expect(trial_ids(page).nth(2)).to_have_text("00024")
        page.mouse.move(0, 0)
        expect(trial_ids(page).first).to_have_text("00024")
        page.keyboard.press("r")
        expect(page.get_by_text("24 of 130 done, 1 running, 7 pending")).to_be_visible()
