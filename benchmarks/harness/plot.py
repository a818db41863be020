"""A run's results as one picture: how many times better actorrt is than each peer."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from benchmarks.harness.summary import Result

_LOOKS = {
    "ray": ("#1f77b4", "o"),
    "ray-reuse": ("#17becf", "s"),
    "xoscar": ("#2ca02c", "^"),
    "dask": ("#ff7f0e", "v"),
    "process-pool": ("#8c564b", "X"),
    "loky": ("#e377c2", "*"),
    "optuna": ("#d62728", "D"),
    "monarch": ("#000000", "h"),
    "torchrun": ("#9467bd", "P"),
    "torchft": ("#7f7f7f", "<"),
    "torchft-tuned": ("#bcbd22", ">"),
}


def advantages(result: Result) -> Iterator[tuple[str, float]]:
    """By peer. Above 1 actorrt is better, whichever way the figure points."""
    for peer in _LOOKS:
        if ratio := result.ratio_to(peer):
            yield peer, ratio if result.workload.higher_is_better else 1 / ratio


def save_plot(results: Sequence[Result], path: Path) -> None:
    rows = [(result.workload.title, found) for result in results if (found := dict(advantages(result)))]
    if not rows:
        return
    figure = Figure(figsize=(11, 1.3 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for peer, (colour, marker) in _LOOKS.items():
        if points := [(found[peer], row) for row, (_, found) in enumerate(rows) if peer in found]:
            axes.scatter(*zip(*points, strict=True), label=peer, color=colour, marker=marker, zorder=3)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(FuncFormatter(lambda x, _: f"{x:,.0f}" if x >= 1 else f"1/{1 / x:.0f}"))
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xlabel("Times better than the peer. Left of the line, the peer wins.")
    axes.set_yticks(range(len(rows)), [title for title, _ in rows], fontsize=9)
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.grid(color="#e5e5e5")
    figure.legend(loc="outside upper right", ncols=6, frameon=False)
    figure.savefig(path, dpi=110)
