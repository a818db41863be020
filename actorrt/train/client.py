"""Following a training run to its end, in its caller."""

from collections.abc import Callable, Mapping
from typing import Any

from actorrt._util.user_warnings import warn
from actorrt.actors.client.one_shot import prewarm
from actorrt.actors.serialization.failures import unpack_exception
from actorrt.display.progress import Progress
from actorrt.elastic.controller import ElasticController, ElasticDetails
from actorrt.elastic.ledger import ElasticLedger
from actorrt.elastic.records import GroupStarted
from actorrt.elastic.summary import ElasticSummary
from actorrt.gang.bundles import GangRequest
from actorrt.gang.control.starting import preload_for
from actorrt.runs import upgrade
from actorrt.runs.callbacks import Callbacks
from actorrt.runs.client import RunClient
from actorrt.runs.controller import RunSpec
from actorrt.runs.core import FIRST_CAUSE
from actorrt.runs.inputs.parts import Fingerprint, in_words
from actorrt.runs.records import InputsTaken, Record, Reported, RunEnded
from actorrt.train.errors import TrainError
from actorrt.train.result import Result, explain_failure


async def run_to_end(
    cls: type[ElasticController],
    spec: RunSpec,
    function: Callable[..., Any],
    *,
    progress: bool,
    data: Mapping[str, Any] | None = None,
    callbacks: Callbacks | None = None,
    detached: bool = False,
    take_inputs: Callable[[], Fingerprint] | None = None,
) -> tuple[Result, dict[int, bytes]]:
    """Returns the result, and the pickled values that ranks have sent."""
    details: ElasticDetails = spec.details
    async with RunClient(cls, callbacks, detached=detached) as client:
        options = GangRequest(details.bundles[:1], distributed=details.plan.distributed).options
        prewarm(options, spec.program.kind, preload_for(spec.program, details.plan.distributed))
        spec = spec._replace(inputs=take_inputs() if take_inputs else None)  # While templates start.
        async with client.host(spec, data):
            ledger = ElasticLedger(spec.run, client.settings)
            summary = ElasticSummary(cls.kind, ledger)
            client.callbacks.bind([result := Result(summary)], _hook_of)

            def announce_inputs(record: Record, is_new: bool) -> None:
                if is_new and isinstance(record, InputsTaken) and record.changes:
                    iteration = ledger.input_changes[-1]["iteration"]
                    warn(
                        f"The training run in {spec.run} goes on at iteration "
                        f"{iteration} with other inputs: {in_words(record.changes)}."
                    )

            with Progress(summary, visible=progress, detached=detached) as display:
                end = await client.follow(ledger, display, announce_inputs)
                client.raise_if_stopped(end := ledger.withdrawal.end if ledger.withdrawal else end)
    if not ledger.inputs:
        upgrade.warn_if_code_changed(spec.run, ledger.settings, function)
    if end.state == "failed":
        cause = client.attachments.get(FIRST_CAUSE)
        raise explain_failure(result, cls.kind, end) from (unpack_exception(cause) if cause else None)
    if ledger.withdrawal and spec.resume != "changed":
        raise TrainError(
            f"The training run in {spec.run} had finished, and reported nothing with its new inputs: "
            f"{in_words(ledger.withdrawal.changes)}. It is left as it was. To train with them from "
            'the start, pass resume="restart", which keeps the old run under another name.'
        )
    return result, client.attachments


def _hook_of(record: Record) -> tuple[str, int] | None:
    match record:
        case Reported():
            return "on_trial_result", 0
        case GroupStarted():
            return "on_trial_start", 0
        case RunEnded("finished" | "failed"):
            return "on_trial_end", 0
    return None
