"""Where the wall clock of a run of replica groups went, and what each failure cost."""

from bisect import bisect_right
from collections import defaultdict
from typing import NamedTuple

from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.timeline import Attempt

# docs/guides/debugging.md says what each of these is.
PARTS = ("start", "useful", "repeated", "checkpoints", "recovery", "waiting", "unreported")


class AttemptTimes(NamedTuple):
    attempt: Attempt
    ending: str | None
    ended_s: float | None
    is_restart: bool  # Whether an attempt of its group came before it in the same call.
    useful_s: float  # This includes its checkpoints, as `lost_s` does.
    lost_s: float | None  # None if the reports cannot tell.
    lost_iterations: int | None
    down_s: float | None  # From its end until its group ran again in the same call.


class WallClock:
    """A run's times as of `now_s`. It claims useful or lost work only where the reports prove it."""

    def __init__(self, ledger: ElasticLedger, now_s: float, *, is_live: bool, owns_checkpoints: bool) -> None:
        """Without `owns_checkpoints`, a restarted script may have gone on from files of its own."""
        self._timeline, self._now_s, self._is_live = ledger.timeline, now_s, is_live
        self._span_starts_s = [span.started_s for span in ledger.timeline.spans]
        by_group: defaultdict[int, list[Attempt]] = defaultdict(list)
        for attempt in ledger.attempts:
            by_group[attempt.group].append(attempt)
        self.measured_groups = {
            group
            for group, attempts in by_group.items()
            if any(it.last_result_time is not None for it in attempts)
            and (owns_checkpoints or len(attempts) == 1)
        }
        self._groups = sorted(by_group) or [0]
        times = {id(it.attempt): it for own in by_group.values() for it in self._times_of_group(own)}
        self.attempts = [times[id(attempt)] for attempt in ledger.attempts]

    def parts(self) -> dict[str, float]:
        """The seconds of each of `PARTS`, as the mean over the groups."""
        parts = dict.fromkeys(PARTS, 0.0)
        for times in self.attempts:
            for name, seconds in self._split(times).items():
                parts[name] += seconds
        total_s = sum(self._timeline.seconds_of(group, self._now_s) for group in self._groups)
        parts["waiting"] = max(0.0, total_s - sum(parts.values()))
        return {name: seconds / len(self._groups) for name, seconds in parts.items()}

    def _split(self, times: AttemptTimes) -> dict[str, float]:
        attempt, lost_s = times.attempt, times.lost_s or 0.0
        ended_s = self._now_s if times.ended_s is None else times.ended_s
        running_s = ended_s if (since_s := _running_since(attempt)) is None else min(since_s, ended_s)
        useful_saving_s = min(attempt.useful_saving_s, times.useful_s)
        lost_saving_s = min(attempt.saving_s - attempt.useful_saving_s, lost_s)
        return {
            "recovery" if times.is_restart else "start": max(0.0, running_s - attempt.started_s),
            "useful": times.useful_s - useful_saving_s,
            "repeated": lost_s - lost_saving_s,
            "checkpoints": useful_saving_s + lost_saving_s,
            "unreported": max(0.0, ended_s - running_s - times.useful_s - lost_s),
        }

    def _times_of_group(self, attempts: list[Attempt]) -> list[AttemptTimes]:
        calls = [self._call_of(attempt) for attempt in attempts]
        found = []
        for place, attempt in enumerate(attempts):
            ending, ended_s = self._end_of(attempt)
            successors = attempts[place + 1 : place + 2]
            is_followed = calls[place + 1 : place + 2] == [calls[place]]
            again_s = _running_since(successors[0]) if is_followed else None
            is_measured = attempt.group in self.measured_groups
            lost_s = _lost_s(attempt, ending, ended_s, is_repeated=bool(successors)) if is_measured else None
            reached, kept = attempt.last_iteration, attempt.useful_iteration
            found.append(
                AttemptTimes(
                    attempt,
                    ending,
                    ended_s,
                    is_restart=place > 0 and calls[place - 1] == calls[place],
                    useful_s=attempt.useful_s if is_measured else 0.0,
                    lost_s=lost_s,
                    lost_iterations=reached - (kept or attempt.iteration) if lost_s and reached else None,
                    down_s=None if again_s is None or ended_s is None else again_s - ended_s,
                )
            )
        return found

    def _call_of(self, attempt: Attempt) -> int:
        return max(0, bisect_right(self._span_starts_s, attempt.started_s) - 1)

    def _end_of(self, attempt: Attempt) -> tuple[str | None, float | None]:
        if attempt.ending == "interrupted" or not (attempt.ending or self._is_live):
            # A killed controller wrote no end, and its successor may have come days later.
            seen_s = self._timeline.spans[self._call_of(attempt)].seen_s
            return "interrupted", min(seen_s, attempt.ended_s or seen_s)
        return attempt.ending, attempt.ended_s


def _running_since(attempt: Attempt) -> float | None:
    if attempt.running_s is None and attempt.last_result_time is not None:
        return attempt.started_s
    return attempt.running_s


def _lost_s(attempt: Attempt, ending: str | None, ended_s: float | None, *, is_repeated: bool) -> float:
    """Its time after the last result that still counts, which includes the step that was cut off."""
    if (running_s := _running_since(attempt)) is None:
        return 0.0
    is_cut_off = is_repeated or ending in ("failed", "lost")
    if ended_s is None or ending == "finished" or attempt.has_shared_last_step or not is_cut_off:
        ended_s = attempt.last_result_time or running_s
    return max(0.0, ended_s - running_s - attempt.useful_s)
