"""Results as Markdown and as JSON."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence

from benchmarks.harness.model import SUBJECT, Failure, Hang, Limit, Target
from benchmarks.harness.summary import Result, Series


def as_markdown(results: Sequence[Result], setting: Mapping[str, str]) -> str:
    sections = [
        _figures_table(results),
        "Each cell: median (range as a share of the median, repeats).",
        _targets_table(results),
        "\n".join(
            f"- **{system} failed** on {result.workload.name}: {failure.reason}"
            for result in results
            for system, failure in result.failures.items()
        ),
        "\n".join(f"- {name}: {value}" for name, value in setting.items()),
    ]
    return "\n\n".join(section for section in sections if section) + "\n"


def as_json(results: Sequence[Result], setting: Mapping[str, str]) -> str:
    workloads = {result.workload.name: _result_record(result) for result in results}
    return json.dumps({"setting": setting, "workloads": workloads}, indent=2) + "\n"


def format_figure(figure: float) -> str:
    """Three significant digits, without an exponent."""
    rounded = float(f"{figure:.3g}")
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(rounded)))}f}"


def _figures_table(results: Sequence[Result]) -> str:
    systems = list(dict.fromkeys(system for result in results for system in result.by_system))
    rows = (
        [result.workload.title, result.workload.unit, *(_cell(result.by_system.get(s)) for s in systems)]
        for result in results
    )
    return _table(["Work", "Unit", *systems], rows)


def _cell(outcome: Series | Hang | Failure | None) -> str:
    if outcome is None:
        return ""
    if isinstance(outcome, Failure):
        return "failed"
    if isinstance(outcome, Hang):
        return f"hung (n={outcome.count})"
    spread = "" if outcome.spread is None else f"{outcome.spread:.0%}, "
    hangs = f"; {outcome.hangs} more hung" if outcome.hangs else ""
    return f"{format_figure(outcome.median)} ({spread}n={len(outcome.samples)}{hangs})"


def _targets_table(results: Sequence[Result]) -> str:
    rows = (
        _limit_row(result, target) if isinstance(target, Limit) else _target_row(result, target)
        for result in results
        for target in result.workload.targets
    )
    return _table(["Work", "Ratio", "Target", "Measured", "Verdict"], rows)


def _limit_row(result: Result, limit: Limit) -> list[str]:
    workload, median = result.workload, result.subject_median
    bound = f"{'≥' if workload.higher_is_better else '≤'} {round(limit.bound, 1):,g} {workload.unit}"
    measured = "" if median is None else f"{format_figure(median)} {workload.unit}"
    return [workload.title, "", bound, measured, result.verdict(limit)]


def _target_row(result: Result, target: Target) -> list[str]:
    higher_is_better = result.workload.higher_is_better
    ratio = result.ratio_to(target.reference)
    bound = f"≥ {float(target.ratio):g}" if higher_is_better else f"≤ {target.ratio}"
    if ratio is None:
        measured = ""
    elif higher_is_better or ratio >= 1:
        measured = format_figure(ratio)
    else:
        measured = f"1/{format_figure(1 / ratio)}"
    return [result.workload.title, f"{SUBJECT} / {target.reference}", bound, measured, result.verdict(target)]


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def _result_record(result: Result) -> dict[str, object]:
    workload = result.workload
    return {
        "title": workload.title,
        "unit": workload.unit,
        "higher_is_better": workload.higher_is_better,
        "systems": {
            case.system: {"arguments": workload.arguments | case.arguments}
            | _outcome_record(result, case.system)
            for case in workload.cases
        },
        "targets": [_target_record(result, target) for target in workload.targets],
    }


def _target_record(result: Result, target: Target | Limit) -> dict[str, object]:
    if isinstance(target, Limit):
        return {"bound": target.bound, "median": result.subject_median, "verdict": result.verdict(target)}
    return {
        "reference": target.reference,
        "bound": float(target.ratio),
        "ratio": result.ratio_to(target.reference),
        "verdict": result.verdict(target),
    }


def _outcome_record(result: Result, system: str) -> dict[str, object]:
    outcome = result.by_system[system]
    if isinstance(outcome, Failure):
        return {"failure": outcome.reason, "output": outcome.output}
    if isinstance(outcome, Hang):
        return {"hangs": outcome.count}
    return {
        "median": outcome.median,
        "spread": outcome.spread,
        "samples": outcome.samples,
        "hangs": outcome.hangs,
        f"{SUBJECT}_ratio": result.ratio_to(system),
        f"{SUBJECT}_ratios": result.ratios_to(system),
    }
