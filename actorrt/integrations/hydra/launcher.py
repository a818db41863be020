"""`hydra/launcher=actorrt`: runs the jobs that another sweeper has chosen, each as a task."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from hydra.core.utils import JobReturn, JobStatus, filter_overrides
from omegaconf import DictConfig

from actorrt import _options
from actorrt.actors.client.lifecycle import init
from actorrt.actors.loops import block
from actorrt.actors.serialization.failures import pack_exception, unpack_exception
from actorrt.errors import ActorDied
from actorrt.integrations.hydra.app import App, AppCall
from actorrt.runs.arguments import whole_number

log = logging.getLogger(__name__)


class _Job(AppCall):
    def __call__(self, config: DictConfig) -> JobReturn:
        self.app.enter_worker()
        job = self.app.run(config)
        if job.status is JobStatus.FAILED:  # A plain pickle would lose the traceback.
            job.return_value = pack_exception(job._return_value)
        return job


def jobs_at_once(name: str, n_jobs: int | None) -> int | None:
    """None for as many as fit, which joblib's launcher writes as -1."""
    return None if n_jobs in (None, -1) else whole_number(name, n_jobs, 1)


def join_cluster(options: Mapping[str, Any]) -> None:
    """The session lasts as long as the program, so that a sweeper's later batches start warm."""
    if options["address"] is not None or options["working_dir"] is not None:
        block(init(options["address"], working_dir=options["working_dir"]))


def launch(
    app: App, options: Mapping[str, Any], overrides: Sequence[Sequence[str]], first_number: int
) -> list[JobReturn]:
    retries = whole_number("hydra.launcher.max_retries", options["max_retries"], -1)
    slots = asyncio.Semaphore(jobs_at_once("hydra.launcher.n_jobs", options["n_jobs"]) or len(overrides))
    shared = ("num_cpus", "num_gpus", "resources", "label_selector", "timeout")
    tasks = _options.options(isolate=True, **{name: options[name] for name in shared})
    log_folder = app.begin_sweep()
    log.info(f"Launching {len(overrides)} jobs with actorrt, in {log_folder}")
    configs = []
    for number, words in enumerate(overrides, first_number):
        log.info(f"\t#{number} : {' '.join(filter_overrides(words))}")
        configs.append(app.compose(words, number))
    join_cluster(options)
    call = _Job(app)

    async def attempt(config: DictConfig) -> JobReturn:
        try:
            job: JobReturn = await tasks.submit(call, config)
        except (ActorDied, TimeoutError) as error:
            words = list(config.hydra.overrides.task)
            return JobReturn(overrides=words, status=JobStatus.FAILED, _return_value=error)
        if job.status is JobStatus.FAILED:
            job.return_value = unpack_exception(job._return_value)
        return job

    async def run(config: DictConfig) -> JobReturn:
        retries_left = retries
        async with slots:
            while (job := await attempt(config)).status is JobStatus.FAILED:
                # Hydra's sweeper shows only the first failure, and only once all jobs have ended.
                advice = ", and runs again" if retries_left else ""
                log.error(f"Job #{config.hydra.job.num} failed with {job._return_value!r}{advice}")
                if not retries_left:
                    break
                retries_left -= 1
        return job

    async def run_all() -> list[JobReturn]:
        return await asyncio.gather(*map(run, configs))

    return asyncio.run(run_all())
