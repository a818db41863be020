"""Noticing ranks that have stopped making progress. Time is counted in ticks, so a pause blames nobody."""

from collections import Counter
from collections.abc import Iterable

from actorrt.node.stack_dumps import without_thread_ids

TICK_S = 0.1
NOTICE_S = 10.0
# With no deadline of the user's, how long a rank may keep others waiting in actorrt's own calls.
AWAITED_S_MAX = 1800.0
FAR_BEHIND_S_MAX = 60.0


class ProgressWatch:
    def __init__(self) -> None:
        self.heard: set[int] = set()  # Since the last tick.
        self._silent_ticks: Counter[int] = Counter()

    def tick(self, expected: Iterable[int]) -> None:
        """Only the ranks that are `expected` to make progress can be silent."""
        earlier, heard, self.heard = self._silent_ticks, self.heard, set()
        self._silent_ticks = Counter({rank: earlier[rank] + 1 for rank in expected if rank not in heard})

    def silent_for(self, duration_s: float) -> list[int]:
        return sorted(rank for rank, ticks in self._silent_ticks.items() if ticks * TICK_S > duration_s)


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0, 2-5"."""
    runs: list[list[int]] = []
    for rank in (ordered := sorted(ranks)):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    listed = ", ".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)
    return f"rank{'s' * (len(ordered) > 1)} {listed}"


def group_stacks(stacks: dict[int, str]) -> str:
    """Every rank's stacks, with equal ones shown once."""
    ranks_by_text: dict[str, list[int]] = {}
    for rank, text in sorted(stacks.items()):
        ranks_by_text.setdefault(without_thread_ids(text), []).append(rank)
    return "\n\n".join(
        f"Stacks of {name_ranks(ranks)}, innermost call first:\n{text}"
        for text, ranks in ranks_by_text.items()
    )
