"""The pages of training runs, launches and the cluster, in real Chromium."""

import contextlib
import os
import re
import signal
import time

import pytest

from actorrt.elastic import records as r
from actorrt.runs.arguments import new_settings
from actorrt.runs.records import Begun, Opened, Reported, RunEnded
from actorrt.storage.checkpoint import CheckpointConfig
from actorrt.train.controller import TRAINING
from actorrt.wire.codec import encode
from tests.dashboard.scenes import MARKUP, dashboard
from tests.engines.browser import screenshot
from tests.launch.agents import Agents, c10d
from tests.runs.test_stalls import hurried  # noqa: F401
from tests.support import start_script, wait_until

pytestmark = pytest.mark.engines

DAY_S = 86400
MESSAGE = f"CUDA out of memory. {'Tried to allocate 2.00 GiB. ' * 8}{MARKUP} Lower the batch size."
TRACEBACK = "".join(f'  File "net.py", line {line}, in forward\n' for line in range(60)) + MESSAGE


def tile(page, label):
    return page.locator(".tile", has=page.get_by_text(label, exact=True))


def section(page, title):
    return page.locator("section", has=page.get_by_role("heading", name=title))


def rows(page, label):
    return page.get_by_role("grid", name=label, exact=True).locator(".rows [role=row]")


def write_resumed_run(folder):
    """Two hours with a failure, and three days later one more hour, in which the loss turns NaN."""
    began_s = time.time() - 4 * DAY_S

    def generation(number, first, last, at_s):
        """It takes 300 s to start, and 300 s for an epoch, of which every second saves for 60 s."""
        yield r.GroupStarted(0, number, ["a1", "a1", "b2", "b2"], first - 1, at_s)
        yield r.GroupRunning(0, at_s + 300)
        for done, epoch in enumerate(range(first, last + 1), 1):
            result = {"epoch": epoch, "loss": 1 / epoch if epoch < 24 else float("nan")}
            if epoch % 2 == 0:
                result["val/accuracy"] = 0.9 - abs(epoch - 18) / 100
                yield r.SavingTimed(0, 30 * done)
            result |= {"training_iteration": epoch, "time_total_s": 0, "timestamp": at_s + 300 * (done + 1)}
            yield Reported(0, result)
            if epoch % 2 == 0:
                yield r.GroupSaved(0, f"checkpoint_{epoch:06d}-{number}", epoch, result, result["timestamp"])
        yield r.SlowestRankSeen(0, 2, 0.25, 0.9, "second", True, [-4000, 0, 250_000, 12_000])

    later_s = began_s + 7200 + 3 * DAY_S
    records = [
        *(Opened("first", began_s), Begun(None, began_s, 1), *generation(0, 1, 9, began_s)),
        r.GroupEnded(0, "failed", began_s + 3120, ["OutOfMemoryError", MESSAGE, TRACEBACK, 3, "b2"]),
        *(r.Rewound(8), *generation(1, 9, 16, began_s + 4200), r.StillRunning(began_s + 7200)),
        *(Opened("second", later_s), r.GroupEnded(0, "interrupted", later_s, None), Begun(None, later_s, 1)),
        *(*generation(2, 17, 27, later_s), r.GroupEnded(0, "finished", later_s + 3600, None)),
        RunEnded("finished", "Its ranks have finished.", later_s + 3600),
    ]
    settings = new_settings(CheckpointConfig(metric="val/accuracy", mode="max"))
    with contextlib.closing(TRAINING.open(str(folder), settings, "auto")[1]) as journal:
        journal.append(list(map(encode, records)))


def test_a_resumed_run_tells_where_its_time_went_and_what_went_wrong(page, expect, tmp_path):
    write_resumed_run(tmp_path / "resnet")
    with dashboard("--storage", tmp_path) as link:
        page.goto(link)
        expect(rows(page, "Runs")).to_contain_text(re.compile(r"val/accuracy 0\.82.*3 h"))
        page.get_by_role("link", name="resnet").click()
        expect(page.get_by_text("Not finite: loss is NaN.")).to_be_visible()
        expect(tile(page, "Time").locator(".figure")).to_have_text("3 h")
        expect(tile(page, "Restarts")).to_contain_text("1 failure, 1 resume")
        parts = section(page, "Where the time went").locator("tr")
        expect(parts.locator("th")).to_have_text(
            ["Start", "Useful steps", "Checkpoints", "Repeated steps", "Recovery", "Waiting"]
        )
        expect(parts.locator("td:nth-child(2)")).to_have_text(
            ["10 min", "2 h 2 min", "13 min", "12 min", "5 min", "18 min"]
        )
        expect(page.locator(".lags")).to_contain_text(re.compile(r"^Rank 2 b2\+250 ms.*\u22124 ms"))

        failure = page.locator(".errors summary")
        expect(failure).to_contain_text(f"OutOfMemoryError {MESSAGE}")
        expect(failure).to_contain_text("7 min of work lost · down for 23 min")
        assert failure.evaluate("it => it.scrollWidth <= it.clientWidth")
        failure.click()
        page.wait_for_function("() => document.querySelector('.errors pre').scrollTop > 0")
        failure.click()

        timeline = page.get_by_role("group", name="Timeline")
        expect(timeline).to_contain_text("3 d later")
        widths = [it.bounding_box()["width"] for it in timeline.locator(".generation").all()]
        assert len(widths) == 3 and min(widths) > timeline.bounding_box()["width"] / 4

        expect(section(page, "Checkpoints")).to_contain_text("the best has the highest val/accuracy")
        expect(rows(page, "Checkpoints").filter(has_text="best")).to_contain_text("180.9")


def test_a_launch_waits_hangs_and_loses_a_rank_with_no_report(page, expect, tmp_path, hurried):  # noqa: F811
    (tmp_path / "quiet.py").write_text(
        "import os, pathlib, time\n"
        "def load_batch(): time.sleep(600)\n"
        "def all_reduce(): time.sleep(600)\n"
        "pathlib.Path('pid-' + os.environ['RANK']).write_text(str(os.getpid()))\n"
        "load_batch() if os.environ['RANK'] == '2' else all_reduce()\n"
    )
    flags = c10d(2, "--nproc-per-node", 2, "--run-name", "quiet")
    with dashboard() as link, Agents(tmp_path, *flags) as agents:
        first = agents.start("quiet.py", env=hurried)
        page.goto(f"{link}#/cluster")
        expect(section(page, "Waiting")).to_contain_text("Run 'quiet' needs 2 agents")
        expect(tile(page, "Waiting").locator(".figure")).to_have_text("1")
        page.goto(f"{link}#/runs/quiet")
        expect(page.get_by_text("it has 1 of the 2 that it needs")).to_be_visible()

        agents.start("quiet.py", env=hurried)
        hang = page.get_by_role("group", name="Suspected hang")
        expect(hang).to_contain_text("It may be stuck. The stack of rank 2 differs")
        hang.get_by_text("The ranks' stacks").click()
        expect(hang.locator("pre")).to_contain_text("in load_batch")
        screenshot(page, "hang")
        os.kill(int(wait_until((tmp_path / "pid-2").read_text)), signal.SIGKILL)
        assert first.wait(30)
        expect(page.locator("h1 + .pill")).to_have_text("failed")
        expect(page.locator(".notice[data-tone=bad]")).to_contain_text("SIGKILL")
        expect(section(page, "Where the time went")).to_contain_text("Not reported")
        expect(page.locator("main")).not_to_contain_text(re.compile("work lost|useful", re.IGNORECASE))
        expect(page.get_by_role("group", name="Timeline").locator("rect[data-tone=warn]")).to_have_count(0)


BUSY_CLUSTER = """
    import asyncio, os, sys, time
    import actorrt
    from actorrt import train
    from actorrt.testing import Cluster

    class Learner:
        def crash(self): os._exit(3)

    def parse(number):
        if number % 4 == 0:
            raise ValueError(f"bad row {number} {sys.argv[1]}")
        return [number] if number % 2 else number

    def embed(): time.sleep(600)

    def fit(config):
        open("started", "w").close()
        time.sleep(600)

    async def main():
        async with Cluster() as cluster:
            await cluster.add_node(num_cpus=1, labels={"stays": "yes"})
            spot = await cluster.add_node(num_cpus=0, resources={"fpga": 1})
            async with actorrt.init(cluster.address):
                print(cluster.address, os.environ["ACTORRT_HOME"], flush=True)
                each = {"num_workers": 1, "num_cpus": 0, "resources": {"fpga": 1}, "node_wait": 600}
                run = asyncio.ensure_future(train.run(fit, {}, name="resnet", progress=False, **each))
                await asyncio.gather(*(actorrt.submit(parse, n) for n in range(40)), return_exceptions=True)
                tasks = [actorrt.submit(embed) for _ in range(30)]
                tasks[-1].cancel()
                lasting = actorrt.options(num_cpus=0, max_restarts=1, label_selector={"stays": "yes"})
                group = await lasting.spawn_group(2, Learner)
                await asyncio.gather(group[1].crash(), return_exceptions=True)
                while not os.path.exists("started"):
                    await asyncio.sleep(0.02)
                await cluster.remove_node(spot)
                await asyncio.to_thread(sys.stdin.read)
                run.cancel()

    asyncio.run(main())
"""


def test_the_cluster_shows_tasks_groups_and_a_run_that_waits_for_a_node(page, expect, tmp_path, monkeypatch):
    with start_script(tmp_path, BUSY_CLUSTER, MARKUP, stdin=-1, stderr=None) as script:
        address, home = script.stdout.readline().split()
        monkeypatch.setenv("ACTORRT_HOME", home)  # It has the test cluster's token.
        with dashboard("--address", address) as link:
            page.goto(f"{link}#/cluster")
            expect(section(page, "Waiting")).to_contain_text("Run 'resnet' needs {fpga: 1}, but")
            expect(section(page, "Waiting")).to_contain_text("wait for this reason")
            cells = rows(page, "Tasks").locator("[role=gridcell]:not(:last-child)")
            expect(cells).to_have_text(["embed", "1", "28", "0", "0", "parse", "0", "0", "30", "10"])
            failed = section(page, "Failed tasks").locator("summary")
            expect(failed).to_contain_text(f"10 tasksValueError bad row 0 {MARKUP}")
            expect(rows(page, "Actor groups")).to_contain_text(re.compile("Learner.*2 alive"))
            expect(section(page, "Restarted actors")).to_contain_text("code 3")
            screenshot(page, "busy-cluster")
        script.communicate(timeout=30)
