"""Ranks' stacks as a user reads them: without actorrt's own calls, and with the odd rank named."""

import os
import re
from collections import Counter
from collections.abc import Container, Iterable, Mapping

from actorrt.node.stack_dumps import without_thread_ids

_FRAME = '  File "'
_OWN_FRAME = _FRAME + os.path.dirname(os.path.dirname(__file__)) + os.sep
_PLUMBING = re.compile(
    r'  File "(<string>", line 1 in <module>|<frozen |'
    r'.*/(threading|runpy|selectors|queue|subprocess|asyncio/\w+|concurrent/futures/\w+)\.py")'
)
_NO_FRAME = "Thread:\n  <no Python frame>"
# Where a rank waits for others. DDP does so at the end of `backward`.
COLLECTIVE = re.compile(r"/torch/(distributed/|autograd/|nn/parallel/distributed\.py)")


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


def shorten(text: str) -> str:
    """Cut each thread off after the outermost call that is the user's, and leave out threads with none."""
    kept = []
    for block in text.split("\n\n"):
        lines = block.split("\n")
        frames = [index for index, line in enumerate(lines) if line.startswith(_FRAME)]
        users = [i for i in frames if not (lines[i].startswith(_OWN_FRAME) or _PLUMBING.match(lines[i]))]
        if users or not (frames or block.endswith(_NO_FRAME)):
            kept.append("\n".join(lines[: users[-1] + 1] if users else lines))
        elif not lines[0].startswith("Thread"):  # The heading of a child process.
            kept.append(lines[0])
    return "\n\n".join(kept) or "It is idle, or in actorrt's own code, which `actorrt stacks --full` shows."


def _is_in_collective(text: str) -> bool:
    innermost = re.findall(rf"^Thread.*\n({_FRAME}.*)", text, re.MULTILINE)
    return "/torch/distributed/" in text or any(map(COLLECTIVE.search, innermost))


def odd_ranks(stacks: Mapping[int, str], services: Container[int] = ()) -> list[int]:
    """The ranks whose stack the fewest share, unless that is all of them."""
    peers = {rank: shorten(without_thread_ids(text)) for rank, text in stacks.items() if rank not in services}
    # Between groups of one size, those that wait in a collective are the ordinary ones.
    weights = {text: (count, _is_in_collective(text)) for text, count in Counter(peers.values()).items()}
    least = min(weights.values(), default=None)
    odd = [rank for rank, text in peers.items() if weights[text] == least]
    return odd if len(odd) < len(peers) else []


def compare_stacks(stacks: Mapping[int, str], services: Container[int] = ()) -> str:
    """A sentence that names the odd ranks, if there are any, and then the stacks by group."""
    short = {rank: shorten(without_thread_ids(text)) for rank, text in stacks.items()}
    if odd := odd_ranks(stacks, services):
        return f"The odd one out: {name_ranks(odd)}.\n{group_stacks(short)}"
    return group_stacks(short)
