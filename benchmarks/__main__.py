"""Measure actorrt beside its peers and floors, and write the results as Markdown, JSON and a plot."""

import argparse
import sys
import time
from pathlib import Path

from benchmarks.catalog import WORKLOADS
from benchmarks.harness.bytecode import compile_sources
from benchmarks.harness.model import Case, Failure, Hang, Measurement, Workload
from benchmarks.harness.plot import save_plot
from benchmarks.harness.report import as_json, as_markdown, format_figure
from benchmarks.harness.sandbox import Sandbox, SandboxUnavailable
from benchmarks.harness.schedule import run_workload, select
from benchmarks.harness.setting import describe_setting
from benchmarks.harness.summary import Result


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    workloads = select(WORKLOADS, options.workloads, options.systems)
    if not workloads:
        parser.error("none of the chosen systems runs any of the chosen workloads")
    if options.repeats < 1:
        parser.error("--repeats must be at least 1")
    try:
        sandbox = Sandbox()
    except SandboxUnavailable as error:
        sys.exit(str(error))

    def measure_aloud(workload: Workload, case: Case) -> Measurement:
        started_at = time.monotonic()
        outcome = sandbox.measure(workload, case)
        _print_progress(workload, case, outcome, time.monotonic() - started_at)
        return outcome

    setting = describe_setting()
    compile_sources()
    options.output.mkdir(parents=True, exist_ok=True)
    stem = options.output / time.strftime("%Y%m%d-%H%M%S", time.gmtime())
    results: list[Result] = []
    for workload in workloads:
        results.append(run_workload(workload, options.repeats, measure_aloud))
        # Written after each workload, so that an interrupted run keeps what it has.
        stem.with_suffix(".md").write_text(as_markdown(results, setting), encoding="utf-8")
        stem.with_suffix(".json").write_text(as_json(results, setting), encoding="utf-8")
    save_plot(results, stem.with_suffix(".png"))
    print(f"\n{as_markdown(results, setting)}\nWritten to {stem}.*")
    return 1 if any(result.failures for result in results) else 0


def _parser() -> argparse.ArgumentParser:
    workloads = [workload.name for workload in WORKLOADS]
    systems = list(dict.fromkeys(case.system for workload in WORKLOADS for case in workload.cases))
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    for flags, names in ((("-w", "--workloads"), workloads), (("-s", "--systems"), systems)):
        parser.add_argument(
            *flags, nargs="+", choices=names, default=names, metavar="NAME", help="any of: %(choices)s"
        )
    parser.add_argument("-r", "--repeats", type=int, default=5, help="default: 5; slow cases take fewer")
    parser.add_argument(
        "-o", "--output", type=Path, default=Path(__file__).parent / "results", help="folder for the results"
    )
    return parser


def _print_progress(workload: Workload, case: Case, outcome: Measurement, took_s: float) -> None:
    if isinstance(outcome, Failure):
        text = f"failed: {outcome.reason}\n{outcome.output}"
    elif isinstance(outcome, Hang):
        text = "hung"
    else:
        text = f"{format_figure(outcome)} {workload.unit}"
    print(f"[{took_s:5.1f} s] {workload.name:16} {case.system:10} {text}", file=sys.stderr)


if __name__ == "__main__":
    sys.exit(main())
