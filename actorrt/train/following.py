"""Seeing a training run through, in its caller."""

import asyncio
import contextlib
import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from actorrt.actors.client.lifecycle import ensure_session
from actorrt.actors.client.tasks import prewarm
from actorrt.actors.serialization.failures import unpack_exception
from actorrt.gang.bundles import GangRequest
from actorrt.gang.control.starting import preload_for
from actorrt.runs.callbacks import Callbacks
from actorrt.runs.controller import Spec
from actorrt.runs.elastic import EXCEPTION
from actorrt.runs.elastic_controller import Details, ElasticController
from actorrt.runs.elastic_ledger import ElasticLedger
from actorrt.runs.hosting import follow, hosted
from actorrt.runs.inputs.parts import Fingerprint, in_words
from actorrt.runs.opening import Record, RunKind, announce_replacement
from actorrt.train.errors import TrainError
from actorrt.train.progress import Progress
from actorrt.train.result import Result


async def see_through(
    cls: type[ElasticController],
    spec: Spec,
    data: Mapping[str, Any] | None,
    hooks: Callbacks,
    *,
    detached: bool,
    show: bool,
    take_inputs: Callable[[], Fingerprint] | None = None,
) -> tuple[Result, dict[int, bytes]]:
    """The result, and the values that ranks have sent."""
    details: Details = spec.details
    with _Termination(wanted=not detached) as termination:
        async with hooks, ensure_session():
            options = GangRequest(details.bundles[:1], distributed=details.plan.distributed).options
            prewarm(options, spec.program.kind, preload_for(spec.program, details.plan.distributed))
            spec = spec._replace(inputs=take_inputs() if take_inputs else None)  # While templates start.
            grace_s = details.plan.distributed.grace_s  # Ranks on other nodes may be the last to save.
            async with hosted(cls, spec, data, detached, grace_s) as controller:
                with termination.deferred(controller.shut_down):
                    result, attachments, error = await _follow(controller, cls.kind, spec, hooks, show)
    if error:
        raise error from unpack_exception(attachments[EXCEPTION]) if EXCEPTION in attachments else None
    if result._ledger.outcome is None:
        raise TrainError(f"The training run in {spec.run} was stopped. {cls.kind.rerun_advice}")
    return result, attachments


async def _follow(
    controller: Any, kind: RunKind, spec: Spec, hooks: Callbacks, show: bool
) -> tuple[Result, dict[int, bytes], TrainError | None]:
    settings, earlier_count = await controller.describe(spec.settings["created_by"])
    announce_replacement(spec.run, settings, spec.settings)
    result = Result(ledger := ElasticLedger(spec.run, settings))
    result._is_resumable = kind.is_resumable
    attachments, read_count, has_worked, withdrawal = {}, 0, False, None
    with Progress(ledger, spec.details.plan.groups, show, kind.is_resumable) as progress:
        async for news in follow(controller, kind, spec.run, lambda: ledger.outcome is not None):
            attachments.update(news.attachments)
            for record in news.records:
                read_count += 1
                if record[0] in ("open", "withdrawn"):
                    withdrawal = None if record[0] == "open" else _explain_withdrawal(result, spec)
                ledger.apply(record)
                if read_count > earlier_count and record[0] == "inputs" and record[2]:
                    _warn(
                        f"The training run in {spec.run} goes on at iteration "
                        f"{result.input_changes[-1]['iteration']} with other inputs: {in_words(record[2])}."
                    )
                if read_count > earlier_count:
                    has_worked |= record[0] != "open"
                    progress.note(record)
                    await _call_back(hooks, record, result)
            if news.records and has_worked:
                await hooks.on_step_end([result])
            progress.refresh()
        if not has_worked:
            progress.say("It had finished already.")
    if ledger.inputs is None and settings.get("code") != spec.settings["code"]:
        _warn(f"The code of {spec.program.name} has changed since the training run in {spec.run} began.")
    return result, attachments, withdrawal or result.error


def _explain_withdrawal(result: Result, spec: Spec) -> TrainError | None:
    """Before the ledger forgets the call."""
    if result.error or (spec.resume == "changed" and result._ledger.outcome):
        return result.error
    return TrainError(
        f"The training run in {spec.run} had finished, and reported nothing with its new inputs: "
        f"{in_words(result.input_changes[-1]['changes'])}. It is left as it was. To train with them from "
        'the start, pass resume="restart", which keeps the old run under another name.'
    )


async def _call_back(hooks: Callbacks, record: Record, result: Result) -> None:
    if record[0] == "result":
        await hooks.call("on_trial_result", result, record[2])
    elif record[0] == "begun":
        await hooks.call("on_trial_start", result)
    elif record[0] in ("finished", "failed"):
        await hooks.call("on_trial_end", result)


def _warn(text: str) -> None:
    warnings.warn(text, stacklevel=5)


class _Termination:
    """Puts off the death that a SIGTERM means for this process until the ranks have saved."""

    def __init__(self, wanted: bool) -> None:
        self._wanted = wanted and threading.current_thread() is threading.main_thread()
        self._was_signalled = False

    def __enter__(self) -> "_Termination":
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self._was_signalled:
            os.kill(os.getpid(), signal.SIGTERM)

    @contextlib.contextmanager
    def deferred(self, shut_down: Callable[[], object]) -> Iterator[None]:
        """Not if the program has a handler of its own. A second SIGTERM changes nothing: engines send two."""
        if not self._wanted or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
            yield
            return
        loop = asyncio.get_running_loop()

        def on_sigterm(*_: object) -> None:
            self._was_signalled = True
            loop.call_soon_threadsafe(shut_down)

        signal.signal(signal.SIGTERM, on_sigterm)
        try:
            yield
        finally:
            if signal.getsignal(signal.SIGTERM) is on_sigterm:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)
