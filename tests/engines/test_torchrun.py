"""The same scripts under torchrun and under `actorrt launch`. Only the differences named here may show."""

import json
import re
import signal
import sys
from pathlib import Path

import pytest

from actorrt.gang.rank.ports import claim_port
from actorrt.launch.flags import parse_flags
from tests.launch.agents import LAUNCH, Agents, launch, write_script
from tests.support import wait_until

pytestmark = pytest.mark.engines

LAUNCHERS = {"torchrun": [sys.executable, "-m", "torch.distributed.run"], "actorrt": LAUNCH}
MANUAL = Path(__file__).parents[2] / "docs" / "guides" / "launcher.md"

# Both set these, to values that may differ.
OTHER_VALUE = {"MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_USE_AGENT_STORE"}
ONLY_HERE = {"GLOO_SOCKET_IFNAME"}
ABSOLUTE_HERE = "TORCHELASTIC_ERROR_FILE"
# Flags whose default is only "not given" here.
OTHER_DEFAULT = {"monitor_interval", "start_method", "event_log_handler"}

WITNESS = """
    import json, os, pathlib, signal, sys, time

    rank, attempt = os.environ["RANK"], os.environ["TORCHELASTIC_RESTART_COUNT"]
    seen = {
        "env": dict(os.environ),
        "argv": sys.argv,
        "name": __name__,
        "file": __file__,
        "path": sys.path,
        "cwd": os.getcwd(),
        "leads_group": os.getpgrp() == os.getpid(),
        "streams": [(it.encoding, it.errors, it.write_through) for it in (sys.stdout, sys.stderr)],
        "handlers": [str(signal.getsignal(number)) for number in range(1, 32)],
    }

    def testify():
        pathlib.Path(f".{rank}").write_text(json.dumps(seen))
        os.rename(f".{rank}", f"seen-{attempt}-{rank}")

    def wait_for(name):
        while not os.path.exists(name):
            time.sleep(0.005)
"""


def plain(text, folder):
    """Without what is random in every run."""
    text = re.sub(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "ID", text.replace(str(folder), "FOLDER"))
    return re.sub(r"(logs/(ID|job|none))_\w+", r"\1", text)


def what_was_seen(folder):
    found = {path.name: json.loads(plain(path.read_text(), folder)) for path in sorted(folder.glob("seen-*"))}
    for seen in found.values():
        env = seen["env"]
        assert env.keys() >= OTHER_VALUE
        env[ABSOLUTE_HERE] = env[ABSOLUTE_HERE].removeprefix("FOLDER/")
        seen["env"] = {name: env[name] for name in env.keys() - OTHER_VALUE - ONLY_HERE}
    return found


def log_files(folder):
    return {
        plain(str(path), folder).removeprefix("FOLDER/logs/"): path.is_file() and path.read_text()
        for path in (folder / "logs").rglob("*")
    }


def compare(tmp_path, source, scenario):
    """Returns the outcome on which both launchers agree, and what the workers saw."""
    results = []
    for name, command in LAUNCHERS.items():
        (folder := tmp_path / name).mkdir()
        write_script(folder, WITNESS + source)
        results.append((scenario(folder, command), what_was_seen(folder)))
    (their_outcome, their_seen), (outcome, seen) = results
    assert seen.keys() == their_seen.keys()
    for name in seen:
        assert seen[name]["env"] == their_seen[name]["env"]
        assert seen[name] == their_seen[name]
    assert outcome == their_outcome
    return outcome, seen


def test_every_allowed_difference_is_in_the_manual():
    differences = MANUAL.read_text().partition("## Differences from torchrun")[2]
    flags = {f"--{name.replace('_', '-')}" for name in OTHER_DEFAULT}
    allowed = {*OTHER_VALUE, *ONLY_HERE, ABSOLUTE_HERE, *flags}
    assert [name for name in allowed if f"`{name}`" not in differences] == []


def test_every_flag_of_torchrun_is_taken_in_each_spelling_and_as_a_variable(monkeypatch):
    from torch.distributed.run import get_args_parser

    def agree(dest, *words):
        parsers = (get_args_parser().parse_args, parse_flags)
        theirs, ours = (getattr(parse([*words, "x.py"]), dest) or "" for parse in parsers)
        assert str(ours) == (",".join(theirs) if isinstance(theirs, list) else str(theirs)), (dest, words)

    flags = [it for it in get_args_parser()._actions if it.option_strings and it.dest != "help"]
    assert len(flags) > 25
    for flag in flags:
        value = [] if flag.nargs == 0 else [str([*flag.choices][-1]) if flag.choices else "1.5"]
        value = ["7"] if flag.type is int else value
        if flag.dest not in OTHER_DEFAULT:
            agree(flag.dest)
        for spelling in flag.option_strings:
            agree(flag.dest, spelling, *value)
        with monkeypatch.context() as patch:
            patch.setenv(f"PET_{flag.dest.upper()}", "".join(value) or "1")
            if flag.dest not in ("logs_specs", "numa_binding"):  # torchrun reads no variable for these.
                agree(flag.dest)


def test_a_job_that_succeeds_with_its_streams_teed_redirected_and_filtered(tmp_path):
    source = """
    testify()
    for stream, name in ((sys.stdout, "out"), (sys.stderr, "err")):
        stream.write(f"said {name} {rank} loss\\nsaid {name} {rank} other\\n")
    """

    def scenario(folder, command):
        flags = "--standalone --nproc_per_node 5 --role w --log-dir logs -t 0:3,1:1,4:3 -r 1:2,2:1"
        flags += (
            " --local-ranks-filter 0,1,2 --duplicate-stdout-filters loss --duplicate-stderr-filters x,oth"
        )
        ran = launch(folder, *flags.split(), "train.py", "--tee", "a b", "${local_rank}", command=command)
        said = [sorted(re.findall(".*said.*", text)) for text in (ran.stdout, ran.stderr)]
        files = {name: text and sorted(text.splitlines()) for name, text in log_files(folder).items()}
        return ran.returncode, said, files

    (code, (out, _), files), seen = compare(tmp_path, source, scenario)
    assert (code, len(seen), out[0]) == (0, 5, "[w0]:said out 0 loss")
    assert files["ID/attempt_0/2/stdout.log"] == ["said out 2 loss", "said out 2 other"]


def test_a_job_that_spends_its_restarts_leaves_the_same_error_files(tmp_path):
    source = """
    from torch.distributed.elastic.multiprocessing.errors import record

    @record
    def main():
        testify()
        wait_for(f"seen-{attempt}-0" if rank == "1" else "never")
        raise KeyError(f"batch {attempt}")

    main()
    """

    def recorded(text):
        message = json.loads(text)["message"]
        extra = message.pop("extraInfo")
        return message, sorted(extra), extra["py_callstack"].splitlines()[-1]

    def scenario(folder, command):
        flags = ["--nproc-per-node=2", "--max-restarts=1", "--log-dir=logs", "-m", "train"]
        ran = launch(folder, *flags, command=command, env={"TORCHELASTIC_ERROR_FILE": "own.json"})
        files = {name: text and recorded(text) for name, text in log_files(folder).items()}
        return ran.returncode, files, recorded((folder / "own.json").read_text())

    (code, files, own), seen = compare(tmp_path, source, scenario)
    assert (code, len(seen), own[0]) == (1, 4, {"message": "KeyError: 'batch 1'", "errorCode": 1})
    assert files["ID/attempt_0/1/error.json"][2] == "KeyError: 'batch 0'"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
def test_a_signal_reaches_each_workers_group_once(tmp_path, number):
    source = """
    def note(number, _):
        with open(f"got-{rank}", "a") as file:
            file.write(signal.Signals(number).name)

    signal.signal(signal.SIGTERM, note)
    signal.signal(signal.SIGINT, note)
    if child := os.fork():
        os.waitpid(child, 0)
    else:
        rank += "-child"
        testify()
    wait_for(f"got-{rank}")
    """

    def scenario(folder, command):
        with Agents(
            folder, "--nproc-per-node=2", "--max-restarts=1", "--log-dir=logs", command=command
        ) as it:
            agent = it.start("train.py")
            wait_until(lambda: len(list(folder.glob("seen-*"))) == 2, timeout=60)
            agent.send_signal(number)
            return agent.wait(30), {path.name: path.read_text() for path in folder.glob("got-*")}

    (code, got), _ = compare(tmp_path, source, scenario)
    assert (code, list(got.values())) == (1, [number.name] * 4)


@pytest.mark.parametrize("backend", ["static", "c10d"])
def test_two_agents_reduce_together(tmp_path, backend):
    source = """
    import torch

    torch.distributed.init_process_group("gloo")
    torch.distributed.all_reduce(total := torch.tensor(int(rank) + 1))
    seen["total"] = total.item()
    testify()
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
    """

    def scenario(folder, command):
        flags = f"--nnodes 2 --rdzv-backend {backend} --rdzv-endpoint 127.0.0.1:{claim_port()} --rdzv-id job"
        with Agents(folder, *flags.split(), "--log-dir=logs", command=command) as agents:
            own = [[], []] if backend == "c10d" else [["--role=a"], ["--node-rank=1", "--nproc-per-node=2"]]
            return [agent.wait(90) for agent in [agents.start(*words, "train.py") for words in own]]

    codes, seen = compare(tmp_path, source, scenario)
    assert codes == [0, 0] and {it["total"] for it in seen.values()} == {3 if backend == "c10d" else 6}
