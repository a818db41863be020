import os
import socket
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from benchmarks.catalog import WORKLOADS
from benchmarks.harness import network
from benchmarks.harness.model import Case, Failure, Hang, Workload
from benchmarks.harness.sandbox import Sandbox, SandboxUnavailable
from benchmarks.harness.schedule import select

CASE = Case("stand-in")


@pytest.fixture(scope="module")
def sandbox() -> Sandbox:
    try:
        return Sandbox()
    except SandboxUnavailable as error:
        pytest.skip(str(error))


def stand_in(program: str, *, whole_program: bool = False) -> Workload:
    return replace(WORKLOADS[0], function=f"tests.benchmarks.programs:{program}", whole_program=whole_program)


def test_program_has_a_working_network_of_its_own(sandbox: Sandbox) -> None:
    namespace = sandbox.measure(stand_in("connects_over_loopback"), CASE)
    assert isinstance(namespace, float)
    assert namespace != os.stat("/proc/self/ns/net").st_ino


def test_figures_of_one_program_share_its_runs(sandbox: Sandbox) -> None:
    once, twice, absent = (
        replace(stand_in("gives_two_figures"), name=name, figure=name) for name in ("once", "twice", "absent")
    )
    first, second = (sandbox.measure(once, CASE) for _ in range(2))
    assert first < second
    assert [sandbox.measure(twice, CASE) for _ in range(2)] == [2 * first, 2 * second]
    assert isinstance(sandbox.measure(absent, CASE), Failure)
    assert sandbox.measure(once, replace(CASE, system="yardstick", figure="twice")) == 2 * first


def test_a_hang_in_one_figure_leaves_the_other(sandbox: Sandbox) -> None:
    workloads = [
        replace(stand_in("gives_up_waiting"), name=name, figure=name) for name in ("start", "restart")
    ]
    assert [sandbox.measure(workload, CASE) for workload in workloads] == [2, Hang()]


def test_every_measurement_is_a_first_run_unless_it_is_run_again(sandbox: Sandbox) -> None:
    first = stand_in("counts_its_runs")
    assert [sandbox.measure(it, CASE) for it in (replace(first, run_again=True), first)] == [2, 1]


def test_a_pair_takes_turns(sandbox: Sandbox, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("STEPS_FILE", str(tmp_path / "steps"))
    cases = (Case("actorrt", arguments={"mark": 1}), Case("floor", arguments={"mark": 2}))
    workload = replace(stand_in("notes_its_steps"), cases=cases, takes_turns_with="floor")
    assert [sandbox.measure(workload, case) for case in reversed(cases)] == [2, 1]
    assert (tmp_path / "steps").read_text().startswith("2211" * 3)


def test_a_hang_fails_and_leaves_nothing_behind(sandbox: Sandbox) -> None:
    mark = time.time_ns() // 1000
    case = replace(CASE, arguments={"mark": mark}, time_limit_s=2)
    assert sandbox.measure(stand_in("hangs_and_litters"), case) == Failure(
        "not finished after 2 s", "littered\n"
    )
    assert ["sleep", str(mark)] not in [
        process.info["cmdline"] for process in psutil.process_iter(["cmdline"])
    ]
    assert not Path(f"/dev/shm/{mark}").exists()


@pytest.mark.parametrize(
    ("workload", "reason"),
    [
        (stand_in("reuses_a_process"), "WrongResult: distinct processes: expected 2, found 1"),
        (stand_in("gives_nan"), "no usable figure"),
        (stand_in("exits_early", whole_program=True), "no usable figure"),
    ],
)
def test_a_bad_measurement_gives_no_figure(sandbox: Sandbox, workload: Workload, reason: str) -> None:
    outcome = sandbox.measure(workload, CASE)
    assert isinstance(outcome, Failure)
    assert reason in outcome.reason


def test_a_whole_program_is_timed_from_outside(sandbox: Sandbox) -> None:
    started_at = time.monotonic()
    figure = sandbox.measure(stand_in("sleeps", whole_program=True), CASE)
    assert isinstance(figure, float)
    assert 0.3 < figure < time.monotonic() - started_at


def test_a_hidden_package_looks_uninstalled(sandbox: Sandbox) -> None:
    assert sandbox.measure(stand_in("finds_msgpack"), CASE) == 2
    assert sandbox.measure(stand_in("finds_msgpack"), replace(CASE, hidden_packages=("msgpack",))) == 1


@pytest.mark.parametrize(
    "workload", select(WORKLOADS, ["calls-pipelined", "spawn"], ["floor"]), ids=lambda workload: workload.name
)
def test_floors_pass_their_checks(sandbox: Sandbox, workload: Workload) -> None:
    assert isinstance(sandbox.measure(workload, workload.cases[0]), float)


def test_refuses_where_no_namespace_can_be_made(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxUnavailable, match="not installed"):
        Sandbox()
    (tmp_path / "unshare").write_text("#!/bin/sh\necho Operation not permitted >&2; exit 1")
    (tmp_path / "unshare").chmod(0o755)
    with pytest.raises(SandboxUnavailable, match="Operation not permitted"):
        Sandbox()


def test_program_refuses_a_network_that_leads_outside(monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(socket, "if_nameindex", lambda: [(1, "lo"), (2, "eth0")])
    monkeypatch.setattr(network, "_control", lambda request, interface: 1)
    with pytest.raises(SystemExit, match="eth0"):
        network.require_only_loopback()
