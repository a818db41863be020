"""The driver's calls to Spark: counting executors, and running a Spark job beside the event loop."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable
from typing import Any

from actorrt._util.aio import settle_threadsafe
from actorrt.engines.base import EngineError

_CANCEL_S_MAX = 10.0
_CANCEL_AGAIN_S = 0.2
_CAUSE_CHARS_MAX = 2000


def checked_context(spark_context: Any) -> Any:
    try:
        from pyspark import SparkContext
    except ImportError:
        raise ImportError("Running on Spark needs pyspark: pip install pyspark.") from None
    if not isinstance(spark_context, SparkContext):
        raise TypeError(
            f"spark_context must be a SparkContext, such as session.sparkContext, not {spark_context!r:.80}. "
            "Spark Connect has none."
        )
    if spark_context._jsc is None:
        raise EngineError("This SparkContext has been stopped. Make a new one.")
    allocates = spark_context.getConf().get("spark.dynamicAllocation.enabled", "false").lower() == "true"
    if allocates and not is_local(spark_context):
        raise EngineError(
            "Spark has no barrier stages with spark.dynamicAllocation.enabled. Set it to false."
        )
    return spark_context


def is_local(sc: Any) -> bool:
    """Whether Spark is in local mode, where each task slot of the driver stands for an executor."""
    return bool(re.fullmatch(r"local(\[.*\])?", sc.master))


def usable_executors(sc: Any) -> int:
    scala = sc._jsc.sc()
    slots: int = scala.maxNumConcurrentTasks(scala.resourceProfileManager().defaultResourceProfile())
    return slots if is_local(sc) else min(slots, len(scala.statusTracker().getExecutorInfos()) - 1)


def most_executors(sc: Any) -> tuple[int, str] | None:
    """The most executors that Spark will ever have and the setting that says so, or None if unknown."""
    if is_local(sc):
        return usable_executors(sc), f"the master {sc.master}"
    if match := re.match(r"local-cluster\[\s*(\d+)\s*,\s*(\d+)", sc.master):
        workers, cores = map(int, match.groups())
        each = cores // int(sc.getConf().get("spark.executor.cores", str(cores)))
        return workers * each, f"the master {sc.master}"
    if sc.master.startswith(("yarn", "k8s://")) and (count := sc.getConf().get("spark.executor.instances")):
        return int(count), "spark.executor.instances"
    return None


class SparkJob:
    """Runs a Spark action on a thread of its own, in a Spark job group that can be cancelled."""

    def __init__(self, sc: Any, description: str, action: Callable[[], Any]) -> None:
        from pyspark import InheritableThread

        self._sc, self._group = sc, f"actorrt-{os.urandom(6).hex()}"
        self.value: Any = None
        self.failure: str | None = None
        # Wait for it with `asyncio.wait`, which never cancels it.
        self.ended = asyncio.get_running_loop().create_future()
        InheritableThread(target=self._run, args=(description, action), daemon=True).start()

    def _run(self, description: str, action: Callable[[], Any]) -> None:
        try:
            self._sc.setJobGroup(self._group, description, interruptOnCancel=True)
            self.value = action()
        except Exception as error:
            self.failure = cause_of(error)
        finally:
            settle_threadsafe(self.ended, None, None)

    def has_begun(self) -> bool:
        """Whether its tasks run. Those of a barrier stage begin together."""
        tracker = self._sc.statusTracker()
        jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(self._group)))
        stages = filter(None, (tracker.getStageInfo(max(job.stageIds)) for job in jobs))
        return any(stage.numActiveTasks or stage.numCompletedTasks for stage in stages)

    async def cancel(self) -> None:
        deadline_s = time.monotonic() + _CANCEL_S_MAX
        while not self.ended.done() and time.monotonic() < deadline_s:  # It may not be submitted yet.
            with contextlib.suppress(Exception):  # Spark has stopped, which ends the job too.
                self._sc.cancelJobGroup(self._group)
            await asyncio.wait([self.ended], timeout=_CANCEL_AGAIN_S)


def cause_of(error: Exception) -> str:
    """Spark's message without its stack traces."""
    try:
        text = str(error)
    except Exception:  # py4j asks the JVM for it.
        text = "Spark's JVM has gone."
    noise = (" ", "\t", "An error occurred while calling", "Traceback (", "Driver stacktrace")
    lines = [line.lstrip(": ") for line in text.splitlines() if line and not line.startswith(noise)]
    return "\n".join(dict.fromkeys(lines))[:_CAUSE_CHARS_MAX] or type(error).__name__
