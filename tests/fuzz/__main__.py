"""`make fuzz`: each target under atheris, which keeps the inputs that reach new code."""

import argparse
import contextlib
import io
import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from random import Random

import atheris

with contextlib.redirect_stderr(io.StringIO()), atheris.instrument_imports(include=["actorrt"]):
    # The first two are otherwise imported on first use.
    import actorrt.engines.kubernetes
    import actorrt.engines.slurm  # noqa: F401
    from tests.fuzz.targets import TARGETS, memory_limit

OUTPUT = Path("build/fuzz")


def fuzz(name, seconds, folder, log):
    os.dup2(log.fileno(), 1)
    os.dup2(log.fileno(), 2)
    target, corpus = TARGETS[name], OUTPUT / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, sample in enumerate(target.samples):
        (corpus / f"sample-{number}").write_bytes(sample)

    def mutate(data, size_max, seed):
        return (target.mutate(data, Random(seed)) if seed % 4 else atheris.Mutate(data, size_max))[:size_max]

    limits = [f"-max_total_time={seconds}", "-timeout=20", "-max_len=16384"]
    words = [name, str(corpus), *limits, f"-artifact_prefix={OUTPUT}/{name}."]
    atheris.Setup(words, lambda data: target.parse(data, Path(folder)), custom_mutator=mutate)
    with memory_limit():
        atheris.Fuzz()


def survives(name, seconds):
    """libFuzzer ends its process, so each target has its own."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+", errors="replace") as log:
        process = multiprocessing.get_context("fork").Process(target=fuzz, args=(name, seconds, folder, log))
        process.start()
        process.join()
        log.seek(0)
        last_lines = log.read().splitlines()[-40 if process.exitcode else -1 :]
    print(f"{name}:", "\n  ".join(last_lines), flush=True)
    return process.exitcode == 0


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; default: all")
parser.add_argument("--seconds", type=int, default=20, help="for each target")
given = parser.parse_args()
if unknown := set(given.targets) - set(TARGETS):
    parser.error(f"there is no target {unknown.pop()}. Choose from: {', '.join(TARGETS)}.")
failed = [name for name in given.targets or TARGETS if not survives(name, given.seconds)]
sys.exit(f"Failed: {', '.join(failed)}. The inputs are in {OUTPUT}." if failed else 0)
