"""The process of one rank: it runs the user's function and sends its reports to the controller.

This runs once in every trial's fresh process, so it does as little as it can.
"""

import asyncio
import contextlib
import os
import signal
import traceback
from collections.abc import Callable
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import TYPE_CHECKING, Any

from actorrt.actors import cuda, worker_state
from actorrt.actors.client.objects import ObjectRef, get
from actorrt.actors.loops import block
from actorrt.actors.serialization.failures import frames_past, message_of, pack_exception
from actorrt.actors.serialization.pickling import loads
from actorrt.actors.worker.warm_start import note_failure
from actorrt.errors import ObjectLost
from actorrt.gang.messages import PREEMPTED
from actorrt.gang.plain_metrics import TrimmedMetrics, as_metrics
from actorrt.gang.rank.reporter import RETURNED_BYTES_MAX, RankConfig, Reporter
from actorrt.gang.rank.reporting import report_to, send_reports_to
from actorrt.node import signals

if TYPE_CHECKING:
    from actorrt.gang.rank.member import Member, Membership

_TEXT_CHARS_MAX = 8000
_WARNING_S_MAX = 1.0
_OWN_FRAMES = ("actorrt.gang.", "actorrt.train.roles", "actorrt.engines.spark.feed")

# A rank's last report if it returned one, and the fields of its `Failure` if it raised.
Ending = tuple[bytes | None, tuple[Any, ...] | None]


def run_rank(
    finish_arrival: Callable[[], None],
    function: bytes | ObjectRef[bytes],
    data: ObjectRef[dict[str, Any]] | None,
    config: dict[str, Any],
    rank_config: tuple[Any, ...],
    membership: "Membership | None",
) -> Ending:
    # The loss of these is the run's failure, not this rank's.
    pickled = function if isinstance(function, bytes) else block(get(function))
    reporter = Reporter(RankConfig(*rank_config), is_watched=membership is not None)
    if membership is None:
        worker_state.on_sigterm = _on_sigterm
        return _run(finish_arrival, pickled, data, config, reporter, None)
    from actorrt.gang.rank.member import Member

    member = Member(membership, reporter)
    last_report, failure = _run(finish_arrival, pickled, data, config, reporter, member)
    member.leave(failure, last_report)
    return None, None


def _on_sigterm() -> None:
    """Let a lone trial live on to save if a warning follows, as when an engine signals every process."""
    if signal.sigtimedwait([signals.PREEMPTING], _WARNING_S_MAX):
        worker_state.has_outlived_sigterm = True
        os.kill(os.getpid(), signals.PREEMPTING)  # The wait has consumed it.
    else:
        worker_state.on_sigterm = None
        os.kill(os.getpid(), signal.SIGTERM)


def _run(
    finish_arrival: Callable[[], None],
    pickled: bytes,
    data: ObjectRef[dict[str, Any]] | None,
    config: dict[str, Any],
    reporter: Reporter,
    member: "Member | None",
) -> Ending:
    if member is None or member.takes_part_in_rounds:
        send_reports_to(reporter)
    lost = None
    try:
        trainable = loads(pickled)
        try:
            keywords = {} if data is None else block(get(data))
        except ObjectLost as error:
            lost = error
            raise
        if cuda.needs_gpus_for_torch(is_rank=member is not None):
            cuda.check_installation()
        if member is not None:
            member.rendezvous()
            member.start_pulse()
        finish_arrival()
        returned = _call(trainable, config, keywords, reporter)
        reporter.check_checkpoints()
        # A SIGTERM that it outlived may have ended its children, and so cut its result short.
        if worker_state.knows_of_preemption or worker_state.has_outlived_sigterm:
            return None, tuple(PREEMPTED)
        # Only now, as the function may set CUDA's variables or fork before it starts CUDA.
        if cuda.needs_gpus_for_torch(is_rank=member is not None):
            cuda.check_available()
        if returned is None:
            return None, None
        if type(metrics := as_metrics(returned)) is TrimmedMetrics:
            if member is not None:  # Its round could not close, as the other ranks have returned theirs.
                raise metrics.error
            report_to(reporter, metrics)
        return (reporter.pack_last if member is None else reporter.pack)(metrics), None
    except BaseException as error:
        if reporter.in_forked_child() or error is lost:
            raise
        if reporter.stopped:
            return None, None
        if worker_state.has_outlived_sigterm:  # Its child processes have not, which is no fault of its own.
            return None, tuple(PREEMPTED)
        if isinstance(error, SystemExit) and (worker_state.knows_of_preemption or not error.code):
            return None, tuple(PREEMPTED) if worker_state.knows_of_preemption else None
        if fault := reporter.storage_fault(error):  # Also the run's failure: a resume tries again.
            raise fault from None
        note_failure(message_of(error))
        if member is not None:
            member.note_place(error)
        return None, _describe(error)
    finally:
        reporter.close()


def _call(trainable: Callable[..., Any], config: Any, data: dict[str, Any], reporter: Reporter) -> Any:
    outcome = trainable(config, **data)
    kind = type(outcome)
    if kind is CoroutineType:
        return asyncio.run(outcome)
    if kind is AsyncGeneratorType:
        return asyncio.run(_report_each(outcome, reporter))
    if kind is not GeneratorType:
        return outcome
    with contextlib.closing(outcome):
        while True:
            try:
                metrics = next(outcome)
            except StopIteration as end:
                return end.value
            report_to(reporter, metrics)


async def _report_each(generator: Any, reporter: Reporter) -> None:
    async with contextlib.aclosing(generator):
        async for metrics in generator:
            report_to(reporter, metrics)


def _describe(error: BaseException) -> tuple[str, str, str, bytes | None]:
    error.__traceback__ = frames_past(error, _OWN_FRAMES)
    packed = pack_exception(error)
    lines = [] if hasattr(type(error), "_hides_traceback") else traceback.format_exception(error)
    return (
        type(error).__name__,
        message_of(error)[:_TEXT_CHARS_MAX],
        "".join(lines)[-_TEXT_CHARS_MAX:],
        packed if len(packed) <= RETURNED_BYTES_MAX else None,
    )
