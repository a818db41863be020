import asyncio
import csv
import hashlib
import io
import json
import math
import shutil
import sys
from urllib.parse import quote

import pytest
from prometheus_client.parser import text_string_to_metric_families

import actorrt
from actorrt import jobs, tune
from actorrt.dashboard.curves import POINTS_MAX, Curves
from actorrt.testing import Cluster
from actorrt.wire.auth import tokens
from tests.dashboard.scenes import MARKUP, dashboard, gated
from tests.support import cli, start_script, until

ODD_NAME = MARKUP.replace("/", "")


async def samples(visitor):
    status, text, _ = await visitor.raw("metrics", visitor.bearer)
    assert status == 200
    families = text_string_to_metric_families(text)
    return {(it.name, *sorted(it.labels.values())): it.value for family in families for it in family.samples}


async def test_a_folder_of_runs_needs_no_cluster(runs, visit):
    visitor = await visit(runs)
    listed = {run["name"]: run for run in (await visitor.get("runs"))["runs"]}
    assert list(listed) == ["ddp", "pbt", ODD_NAME, "grid"]
    assert {run["state"] for run in listed.values()} == {"finished"}
    assert (await visitor.get(f"runs/{quote(ODD_NAME, safe='')}"))["best"] is None
    cluster = await visitor.get("cluster")
    assert not cluster["connected"] and "actorrt start --head" in cluster["reason"]
    found = await samples(visitor)
    assert found["actorrt_cluster_up",] == 0 and found["actorrt_run_trials", "ERROR", "grid"] == 3
    assert found["actorrt_run_best", "grid", "loss"] == 1 / 3 and found["actorrt_run_restarts", "ddp"] == 1
    assert found["actorrt_run_state", ODD_NAME, "finished", "sweep"] == 1


async def test_a_sweep_has_its_trials_causes_curves_checkpoints_and_logs(runs, visit, monkeypatch):
    visitor = await visit(runs)
    run = await visitor.get("runs/grid")
    assert run["best"]["id"] == tune.load(runs / "grid").best.id == "00003"
    causes = [(cause["type"], sorted(cause["where"])) for cause in run["errors"]]
    assert causes == [("ValueError", ["00010", "00011"]), ("KeyError", ["00009"])]
    rows = (await visitor.get("runs/grid/trials"))["trials"]
    assert rows[8]["metrics"] == {"loss": "NaN", f"val/{MARKUP}": 3} and rows[8]["config"]["big"] == str(
        2**60
    )
    curves = (await visitor.get("runs/grid/curves", metric="loss", trials="00003,00008"))["loss"]
    assert (curves["00003"]["value"], curves["00008"]["value"]) == ([1, 1 / 2, 1 / 3], [])
    trial = await visitor.get("runs/grid/trials/00003")
    assert [it["path"] for it in trial["checkpoints"] if it["best"]] == [
        str(tune.load(runs / "grid")[3].best_checkpoint)
    ]
    assert (await visitor.get(f"runs/grid/logs/00003/{trial['logs'][0]}"))["text"] == f"x is 3 {MARKUP}\n"
    await visitor.get("runs/grid/importances", status=400, metric="loss", mode="up")
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert "pip install optuna" in (await visitor.get("runs/grid/importances", metric="loss"))["problem"]
    exploits = (await visitor.get("runs/pbt"))["exploits"]
    assert len(exploits) == sum(len(trial.lineage) for trial in tune.load(runs / "pbt")) > 0


async def test_training_has_its_timeline(runs, visit):
    run = await (await visit(runs)).get("runs/ddp")
    first, second = run["attempts"]
    assert (first["ending"], first["failure"]["rank"], second["ending"]) == ("failed", 1, "finished")
    assert first["started"] <= first["running"] < first["ended"] <= second["started"]
    assert second["from_iteration"] == 4 and second["slowest"]["rank"] == 1
    assert [commit["iteration"] for commit in run["commits"]] == [4, 8]
    assert 0 < run["groups"][0]["useful_share"] < 1 and run["groups"][0]["logs"] == [
        "rank-0.log",
        "rank-1.log",
    ]


async def test_a_job_is_shown_by_its_replicas(tmp_path, visit):
    role = (
        jobs.Role("echo").runs(sys.executable, "-c", "print(1)").on(jobs.Container(str(tmp_path))).replicas(2)
    )
    job = await jobs.submit(jobs.Application("app").of(role))
    await job.wait()
    visitor = await visit(tokens.home_dir() + "/runs")
    [listed] = (await visitor.get("runs"))["runs"]
    run = await visitor.get(f"runs/{listed['name']}")
    assert (run["kind"], run["state"]) == ("job", "finished")
    assert [group["label"] for group in run["groups"]] == ["echo 0", "echo 1"]


async def test_a_live_sweep_sends_only_what_changed(tmp_path, visit):
    (storage := tmp_path / "runs").mkdir()
    visitor = await visit(storage)
    sweep = asyncio.create_task(tune.run(gated(tmp_path), {}, name="live", storage=storage, progress=False))
    cursor = ""

    async def reached(iterations):
        nonlocal cursor
        if (await visitor.get("runs"))["runs"]:
            answer = await visitor.get("runs/live/trials", since=cursor)
            cursor = answer["cursor"]
            return [row for row in answer["trials"] if row["iterations"] == iterations]
        return None

    for number in (1, 2):
        (tmp_path / str(number)).touch()
        assert (await until(lambda: reached(number)))[0]["status"] == "RUNNING"  # noqa: B023
        assert await visitor.get("runs/live/trials", since=cursor) == {
            "cursor": cursor,
            "whole": False,
            "trials": [],
        }
    assert (await visitor.get("runs/live"))["state"] == "running"
    assert len((await visitor.get("cluster"))["actors"]) == 2  # The sweep's private cluster.
    (tmp_path / "3").touch()
    await sweep
    assert (await visitor.get("runs"))["runs"][0]["state"] == "finished"
    shutil.rmtree(storage / "live")
    await tune.run(lambda config: 7, {}, num_samples=2, name="live", storage=storage, progress=False)
    anew = await visitor.get("runs/live/trials", since=cursor)
    assert anew["whole"] and [row["metrics"] for row in anew["trials"]] == [{"value": 7}] * 2


async def test_a_killed_sweep_is_interrupted_and_nothing_in_it_runs(tmp_path, visit):
    source = """
        import time, actorrt
        actorrt.block(actorrt.tune.run(lambda config: time.sleep(600), {}, name="n", storage="runs"))
    """
    visitor = await visit(tmp_path / "runs")

    async def is_seen(state, status):
        listed = (await visitor.get("runs"))["runs"]
        return listed and listed[0]["state"] == state and listed[0]["trials"][status] == 1

    with start_script(tmp_path, source) as script:
        await until(lambda: is_seen("running", "RUNNING"))
        cursor = (await visitor.get("runs/n/trials"))["cursor"]
        script.kill()
    await until(lambda: is_seen("interrupted", "PENDING"))
    assert [row["status"] for row in (await visitor.get("runs/n/trials", since=cursor))["trials"]] == [
        "PENDING"
    ]


async def test_one_bad_run_hides_no_other(runs, tmp_path, visit):
    for name in ("good", "torn", "newer"):
        shutil.copytree(runs / "grid", tmp_path / name)
    segment = tmp_path / "torn" / "journal" / "00000001.seg"
    segment.write_bytes(segment.read_bytes()[:200] + b"x" * 9 + segment.read_bytes()[209:])
    (tmp_path / "newer" / "run.json").write_text('{"format_version": 99}')
    (tmp_path / "notes.txt").touch()
    listed = {run["name"]: run for run in (await (await visit(tmp_path)).get("runs"))["runs"]}
    assert set(listed) == {"good", "torn", "newer"} and listed["good"]["state"] == "finished"
    assert "damaged at byte" in listed["torn"]["problem"] and "Upgrade" in listed["newer"]["problem"]


async def test_the_cluster_shows_what_waits_and_may_come_and_go(tmp_path, visit):
    class Holder:
        pass

    async def overview(is_wanted):
        found = await visitor.get("cluster")
        return is_wanted(found) and found

    async with Cluster() as cluster:
        await cluster.add_node(num_cpus=1, labels={"region": "us"})
        visitor = await visit(tmp_path)
        async with actorrt.init():
            holder = await actorrt.options(num_cpus=1, name="first").spawn(Holder)
            second = asyncio.ensure_future(actorrt.options(num_cpus=1).spawn(Holder))
            found = await until(lambda: overview(lambda it: it["waiting"] and it["nodes"][0]["usage"]))
            [node], measured = found["nodes"], await samples(visitor)
            assert node["labels"]["region"] == "us" and "CPU" in found["waiting"][0]["reason"]
            assert measured["actorrt_waiting_requests",] == 1
            assert measured[("actorrt_resource_reserved", *sorted(["CPU", node["id"]]))] == 1
            assert measured["actorrt_node_memory_used_bytes", node["id"]] > 0
            await actorrt.kill(holder)
            await second
    await until(lambda: overview(lambda it: not it["connected"]))


def test_thinning_keeps_spikes_and_follows_a_rewind():
    history = [{"training_iteration": n, "time_total_s": n, "loss": 1.0} for n in range(1, 50_001)]
    history[12_345]["loss"], history[40_000]["loss"] = 9.0, -9.0
    curves = Curves()
    thinned = curves.thinned("a", history, "loss")
    assert len(thinned["value"]) <= POINTS_MAX and {9, -9} <= set(thinned["value"])
    assert (thinned["iteration"][0], thinned["iteration"][-1]) == (1, 50_000)
    history[10_000:] = [{**result, "loss": 2.0} for result in history[10_000:]]
    assert set(curves.thinned("a", history, "loss")["value"]) == {1, 2}
    history += [{**history[0], "loss": math.inf if n == 777 else 3.0} for n in range(2000)]
    history += [{**history[0], "loss": math.nan}] * 2
    values = curves.thinned("a", history, "loss")["value"]
    assert len(values) <= POINTS_MAX and "Infinity" in values and values[-1] == "NaN"


async def test_no_data_is_given_without_the_token(runs, visit):
    visitor = await visit(runs)
    token = visitor.link.query["token"]
    assert (
        tokens.load_token(create=False).decode() not in str(visitor.link) and visitor.link.host == "127.0.0.1"
    )
    for path in ("metrics", "api/v1/cluster", "api/v1/sign-in", f"api/v1/runs?token={token}", "x"):
        for headers in (
            {},
            {"Authorization": "Bearer é"},
            {"Authorization": "Bearer "},
            {"X-Actorrt-Token": ""},
        ):
            status, text, _ = await visitor.raw(path, headers)
            assert status == 401 and "grid" not in text
    status, text, headers = await visitor.raw(f"?token={token}")
    assert status == 200 and token not in f"{text}{headers}" and "Set-Cookie" not in headers
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    old = f"actorrt-{hashlib.sha256(token.encode()).hexdigest()[:8]}="  # As release 0.1.0 named it.
    assert (await visitor.raw("", {"Cookie": old + token}))[2]["Set-Cookie"] == f"{old}; Max-Age=0"
    assert (await visitor.raw("api/v1/runs", {"Cookie": old + token}))[0] == 401
    own = {"Authorization": f"Bearer {tokens.load_token(create=False).decode()}"}
    assert (await visitor.raw("metrics", own))[0] == 200
    assert json.loads((await visitor.raw("api/v1/sign-in", own))[1]) == {"token": token}


async def test_other_hosts_and_origins_are_refused(runs, visit):
    visitor = await visit(runs, allowed_hosts=["hub.example"])
    for headers, expected in [
        ({"Host": "localhost:9999", "Origin": "http://localhost:9999"}, 200),  # A tunnel.
        ({"Host": "[::1]:1"}, 200),
        ({"Host": "hub.example"}, 200),
        ({"Origin": "https://hub.example"}, 200),
        ({"Host": "other.example"}, 403),
        ({"Host": "localhost.other.example"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ]:
        assert (await visitor.raw("api/v1/runs", visitor.bearer | headers))[0] == expected, headers
    assert (await visitor.raw("api/v1/runs", visitor.bearer, "POST"))[0] == 405


async def test_nothing_outside_the_runs_is_served(runs, tmp_path, visit):
    shutil.copytree(runs / "grid", run := tmp_path / "runs" / "grid")
    shutil.copytree(runs / "grid", tmp_path / "private")
    (tmp_path / "private" / "rank-0.log").write_text("secret")
    (run / "trials" / "00000" / "rank-0.log").unlink()
    (run / "trials" / "00000" / "rank-0.log").symlink_to(tmp_path / "private" / "rank-0.log")
    shutil.rmtree(run / "trials" / "00001")
    (run / "trials" / "00001").symlink_to(tmp_path / "private")
    visitor = await visit(tmp_path / "runs")
    for path in [
        "api/v1/runs/..%2Fprivate",
        f"api/v1/runs/{quote(str(tmp_path / 'private'), safe='')}",
        "api/v1/runs/%00",
        "api/v1/runs/" + "x" * 300,
        "api/v1/runs/grid/logs/00001/rank-0.log",
        "api/v1/runs/grid/logs/00002/params.json",
        "api/v1/runs/grid/logs/..%2F..%2F..%2Fprivate/rank-0.log",
        "api/v1/runs/grid/trials/-1",
        "static/..%2Fguard.py",
        "static/%2Fetc%2Fpasswd",
    ]:
        status, text, _ = await visitor.raw(path, visitor.bearer)
        assert status == 404 and json.loads(text)["error"], path
    assert "secret" not in (await visitor.raw("api/v1/runs/grid/logs/00000/rank-0.log", visitor.bearer))[1]
    assert "metric=" in (await visitor.get("runs/grid/curves", 400))["error"]
    await visitor.get("runs/grid/logs/00002/rank-0.log", 400, start="-1")
    alone = await visit(runs / "grid")
    assert [run["name"] for run in (await alone.get("runs"))["runs"]] == ["grid"]
    await alone.get("runs/pbt", 404)


def test_runs_and_show_in_a_terminal(runs):
    lines = cli("runs", "--storage", runs).stdout.splitlines()
    assert "9 done, 3 failed" in lines[-1] and "best loss 0.33333" in lines[-1] and "1 restart" in lines[1]
    text = cli("show", "grid", "--storage", runs, "--top", 2).stdout
    assert [line.split()[0] for line in text.splitlines() if "TERMINATED" in line] == ["00003", "00002"]
    assert "2 trial(s)" in text and text.count("ValueError: too big") == 1
    assert "bad batch" in (text := cli("show", runs / "ddp").stdout) and "ms per report" in text
    strict = json.loads(cli("show", runs / "grid", "--json").stdout, parse_constant=pytest.fail)
    assert len(strict["rows"]) == 12 and strict["leaders"][0]["id"] == "00003"
    rows = list(csv.DictReader(io.StringIO(cli("show", runs / "grid", "--csv").stdout)))
    assert {row["config/note"] for row in rows} == {MARKUP, "'=1+1"} and rows[3]["loss"] == str(1 / 3)


def test_mistakes_name_their_fix(runs, tmp_path):
    with dashboard() as link:
        port = link.split(":")[2].partition("/")[0]
        for args, words in [
            (["show", "gird", "--storage", runs], "Did you mean 'grid'"),
            (["show", runs], "has its run.json"),
            (["runs", "--storage", tmp_path / "absent"], "is not a folder"),
            (["dashboard", "--port", port], "is taken"),
            (["dashboard", "--path-prefix", "/a/{b}"], "a plain path"),
        ]:
            result = cli(*args, check=False, timeout=60)
            assert result.returncode == 1 and words in result.stderr
