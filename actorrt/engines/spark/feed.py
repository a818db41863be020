"""`ctx.feed`: a task's rows in batches, and its results for them."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import cloudpickle

from actorrt.actors.client.context import Context, context
from actorrt.engines.spark.shares import path_of, read_index, read_rows
from actorrt.resources.labels import SPARK_SHARE_LABEL
from actorrt.train.roles import call_in_role


class Feed:
    """A task's share of the rows, as `ctx.feed`. Each loop over it is one epoch, and yields lists of rows.

    `len(feed)` is the number of batches. It is equal in all tasks, unless a task has fewer rows than that.
    """

    def __init__(self, share: str, batch_size: int, collects: bool) -> None:
        self._path, self._batch_size, self._collects = path_of(share), batch_size, collects
        self._pieces, most_rows, self._results_path = read_index(self._path)
        self._rows = sum(piece.rows for piece in self._pieces)
        self._batches = min(self._rows, -(-most_rows // batch_size))
        self._sizes_to_answer = self._sizes()
        self._answered_rows = 0
        self._mistake: ValueError | None = None
        os.truncate(self._results_path, 0)  # An earlier generation may have written some.

    def __len__(self) -> int:
        return self._batches

    def __iter__(self) -> Iterator[list[Any]]:
        rows = read_rows(self._path, self._pieces)
        return (list(itertools.islice(rows, size)) for size in self._sizes())

    def put(self, results: Iterable[Any]) -> None:
        """Return a batch's results, one for each row. Call this once for each batch, in order."""
        if not self._collects:
            raise ValueError("ctx.feed.put needs collect=True. Pass that to run_roles.")
        if isinstance(results, str | bytes | dict) or not isinstance(results, Iterable):
            raise TypeError(f"ctx.feed.put takes a list with a result for each row, not {results!r:.80}.")
        pickled = cloudpickle.dumps(results := list(results))
        if len(results) != (size := next(self._sizes_to_answer, None)):
            what = "when all batches had theirs" if size is None else f"for a batch of {size} row(s)"
            self._mistake = ValueError(
                f"ctx.feed.put was given {len(results)} result(s) {what}. "
                "Call it once for each batch, with one result for each row."
            )
            raise self._mistake
        with open(self._results_path, "ab") as file:
            file.write(pickled)
        self._answered_rows += len(results)

    def _sizes(self) -> Iterator[int]:
        """The size of each batch. A short share keeps one row back for each later batch."""
        left = self._rows
        for later in reversed(range(self._batches)):
            left -= (size := min(self._batch_size, left - later))
            yield size

    def _check_answered(self) -> None:
        if self._mistake:  # The task may have caught it.
            raise self._mistake
        if self._collects and self._answered_rows < self._rows:
            raise ValueError(
                f"The task returned with results for only {self._answered_rows} of its {self._rows} rows. "
                "With collect=True, call ctx.feed.put(results) for every batch."
            )


@dataclass(frozen=True, kw_only=True)
class FedContext(Context):
    feed: Feed


def call_with_feed(batch_size: int, collects: bool, fn: Callable[[Any, Any], Any], args: Any) -> None:
    plain = context()
    feed = Feed(plain.node_labels[SPARK_SHARE_LABEL], batch_size, collects)
    call_in_role(fn, args, FedContext(**vars(plain), feed=feed))
    feed._check_answered()
