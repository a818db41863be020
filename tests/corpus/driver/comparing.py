"""What a program of the corpus calls where a user would hand a function to actorrt."""

import functools
import json
import os
import sys
import tempfile
import traceback

import psutil

import actorrt
from actorrt import train, tune

_KEPT = os.environ["CORPUS_KEPT"]
_actors = {}


def compare(fit, *, data=None, same_actor=False):
    """Call `fit(config, **data)` directly, or in each worker that the test names, and record the answers.

    With `same_actor`, the actors of the last comparison get the function as an argument.
    """
    data = data or {}
    if os.environ["CORPUS_WORKERS"] == "direct":
        _record({"answer": _observe(fit, {}, **data)})
        return
    actorrt.block(actorrt.init())
    if os.environ["CORPUS_WORKERS"] == "resumed":
        _record({"answer": _run_trainable("trial", fit, data, {"name": "kept", "storage": _KEPT})})
        sys.exit()
    for worker in os.environ["CORPUS_WORKERS"].split(","):
        kind, start, node = worker.split()
        if start == "cold":
            os.environ["ACTORRT_START"] = "cold"
        options = {"label_selector": {"corpus": node}} if "ACTORRT_ADDRESS" in os.environ else {}
        try:
            if kind == "actor":
                report = _run_actor(worker, fit, data, options, same_actor)
            else:
                report = _run_trainable(kind, fit, data, options)
        except Exception:
            report = {"error": traceback.format_exc()}
        _record(report)
        os.environ.pop("ACTORRT_START", None)


def _run_actor(worker, fit, data, options, same_actor):
    if same_actor:
        return actorrt.block(_actors[worker].call(fit, data))
    _actors[worker] = actorrt.block(actorrt.options(**options).spawn(Caller, fit))
    return actorrt.block(_actors[worker].call(None, data))


def _run_trainable(kind, fit, data, options):
    trainable = functools.partial(_observe_in_worker, fit)
    options = {"data": data, "storage": "runs", "progress": False, **options}
    if kind == "rank":
        return actorrt.block(train.run(trainable, {}, num_workers=1, **options)).metrics
    [trial] = actorrt.block(tune.run(trainable, {}, fail_fast=True, **options))
    return trial.last_result


class Caller:
    def __init__(self, fit):
        self._fit = fit

    def call(self, fit, data):
        return _observe_in_worker(fit or self._fit, {}, **data)


def _observe(fit, config, **data):
    """The function's result and what it printed."""
    sys.stdout.flush()
    saved = [os.dup(1), os.dup(2)]
    with tempfile.TemporaryFile("w+") as stdout, tempfile.TemporaryFile("w+") as stderr:
        os.dup2(stdout.fileno(), 1)
        os.dup2(stderr.fileno(), 2)
        try:
            result = repr(fit(config, **data))
        finally:
            sys.stdout.flush()
            sys.stderr.flush()
            for number, fd in enumerate(saved, 1):
                os.dup2(fd, number)
                os.close(fd)
        stdout.seek(0)
        stderr.seek(0)
        return json.dumps({"result": result, "stdout": stdout.read(), "stderr": stderr.read()})


def _observe_in_worker(fit, config, **data):
    start = "warm" if psutil.Process().parent().name() == "actorrt-templ" else "cold"
    node = actorrt.context().node_labels.get("corpus", "here")
    return {"answer": _observe(fit, config, **data), "place": f"{start} {node}"}


def _record(report):
    with open(os.environ["CORPUS_ANSWERS"], "a") as answers:
        print(json.dumps(report), file=answers)
