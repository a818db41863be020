import json
from dataclasses import replace
from fractions import Fraction

import pytest

from benchmarks.harness.model import Case, Failure, Hang, Limit, Target, Workload
from benchmarks.harness.report import as_json, as_markdown, format_figure
from benchmarks.harness.summary import Result, Series, Verdict

RATE = Workload(
    name="rate",
    title="A rate",
    unit="calls/s",
    higher_is_better=True,
    function="",
    cases=(Case("actorrt"), Case("peer")),
    targets=(Target("peer", Fraction("0.6")),),
)
DELAY = replace(
    RATE, title="A delay", unit="s", higher_is_better=False, targets=(Target("peer", Fraction(1, 8)),)
)


def test_median_ignores_an_outlier_and_spread_shows_it() -> None:
    series = Series([10, 100, 8])
    assert series.median == 10
    assert series.spread == pytest.approx(9.2)


@pytest.mark.parametrize(("theirs", "ratio"), [([2, 8, 3], 0.5), ([10, 5], 0.6), ([10], 0.3)])
def test_a_ratio_is_the_median_over_the_rounds(theirs: list[float], ratio: float) -> None:
    assert Result(RATE, {"actorrt": Series([1, 4, 3]), "peer": Series(theirs)}).ratio_to("peer") == ratio


def test_one_sample_has_no_spread() -> None:
    assert Series([10]).spread is None


@pytest.mark.parametrize(
    ("workload", "ours", "verdict"),
    [
        (RATE, 61, Verdict.MET),
        (RATE, 60, Verdict.MET),
        (RATE, 59, Verdict.MISSED),
        (DELAY, 12, Verdict.MET),
        (DELAY, 12.5, Verdict.MET),
        (DELAY, 13, Verdict.MISSED),
    ],
)
def test_verdict_follows_the_direction_of_the_figure(
    workload: Workload, ours: float, verdict: Verdict
) -> None:
    result = Result(workload, {"actorrt": Series([ours]), "peer": Series([100])})
    assert result.verdict(workload.targets[0]) is verdict


@pytest.mark.parametrize(
    "by_system",
    [
        {"actorrt": Series([1])},
        {"peer": Series([1])},
        {"actorrt": Series([1]), "peer": Failure("crashed")},
        {"actorrt": Failure("crashed"), "peer": Series([1])},
    ],
)
def test_no_verdict_without_both_figures(by_system: dict[str, Series | Failure]) -> None:
    assert Result(RATE, by_system).verdict(RATE.targets[0]) is Verdict.UNKNOWN


@pytest.mark.parametrize(
    ("workload", "ours", "cells"),
    [
        (RATE, Series([97]), "≥ 97 calls/s | 97.0 calls/s | met"),
        (RATE, Series([96]), "≥ 97 calls/s | 96.0 calls/s | missed"),
        (DELAY, Series([98]), "≤ 97 s | 98.0 s | missed"),
        (DELAY, Failure("crashed"), "≤ 97 s |  | not measured"),
    ],
)
def test_a_limit_bounds_the_median_itself(workload: Workload, ours: Series | Failure, cells: str) -> None:
    results = [Result(replace(workload, cases=workload.cases[:1], targets=(Limit(97),)), {"actorrt": ours})]
    assert f"| {cells} |" in as_markdown(results, {})
    [target] = json.loads(as_json(results, {}))["workloads"]["rate"]["targets"]
    assert (target["bound"], target["verdict"]) == (97, cells.rpartition("| ")[2])


def test_report_gives_figures_ratios_and_verdicts() -> None:
    results = [Result(DELAY, {"actorrt": Series([0.5, 0.4, 0.6]), "peer": Series([2])})]
    markdown = as_markdown(results, {"Python": "3.11"})
    assert "| A delay | s | 0.500 (40%, n=3) | 2.00 (n=1) |" in markdown
    assert "| A delay | actorrt / peer | ≤ 1/8 | 1/4.00 | missed |" in markdown
    assert "- Python: 3.11" in markdown
    record = json.loads(as_json(results, {}))["workloads"]["rate"]
    assert record["systems"]["actorrt"]["samples"] == [0.5, 0.4, 0.6]
    assert record["targets"] == [{"reference": "peer", "bound": 0.125, "ratio": 0.25, "verdict": "missed"}]


def test_report_shows_a_failure_and_no_number_for_it() -> None:
    results = [Result(RATE, {"actorrt": Series([5]), "peer": Failure("exit code 3", "its output")})]
    markdown = as_markdown(results, {})
    assert "| 5.00 (n=1) | failed |" in markdown
    assert "| ≥ 0.6 |  | not measured |" in markdown
    assert "**peer failed** on rate: exit code 3" in markdown
    peer = json.loads(as_json(results, {}))["workloads"]["rate"]["systems"]["peer"]
    assert peer == {"arguments": {}, "failure": "exit code 3", "output": "its output"}


@pytest.mark.parametrize(
    ("theirs", "cell", "verdict"),
    [(Series([9], hangs=2), "9.00 (n=1; 2 more hung)", "met"), (Hang(2), "hung (n=2)", "not measured")],
)
def test_report_shows_hangs_and_takes_none_for_a_time(theirs: Series | Hang, cell: str, verdict: str) -> None:
    results = [Result(DELAY, {"actorrt": Series([1]), "peer": theirs})]
    assert f"| 1.00 (n=1) | {cell} |" in as_markdown(results, {})
    record = json.loads(as_json(results, {}))["workloads"]["rate"]
    assert (record["systems"]["peer"]["hangs"], record["targets"][0]["verdict"]) == (2, verdict)


@pytest.mark.parametrize(("figure", "text"), [(0.012345, "0.0123"), (9.996, "10.0"), (417_499, "417,000")])
def test_figures_keep_three_digits(figure: float, text: str) -> None:
    assert format_figure(figure) == text
