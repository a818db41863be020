"""A kept template serves the next program, and only where a fresh one would be no different."""

import json
import os
import resource
import signal
import stat
import subprocess
import sys

import pytest

import actorrt
from actorrt.node.kept import records
from tests.support import cli, command, is_gone, run_script, start_script, wait_until

LIBRARY = """
import os, sys
IMPORTED_BY = os.getpid()
MODE = os.environ.get("LIBRARY_MODE")
VERSION = 1
try:
    with open("library.conf") as file:
        CONFIG = file.read()
except OSError:
    CONFIG = None
try:
    import optional
except ImportError:
    optional = None
OWN_STDERR = os.dup(2)
"""
SLOW_LIBRARY = """
import importlib.util, os, time
while os.path.exists("wait") and not os.path.exists("go"):
    importlib.util.find_spec("absent")  # A template reports its workers' ends between imports.
    time.sleep(0.01)
IMPORTED_BY = os.getpid()
"""
PROGRAM = """
import json, os, subprocess, sys
import actorrt, library

class Probe:
    def look(self):
        import own
        os.write(library.OWN_STDERR, b"from the library\\n")
        os.umask(umask := os.umask(0))
        return {
            "template": library.IMPORTED_BY, "parent": os.getppid(), "pid": os.getpid(), "own": own.VALUE,
            "library": [library.VERSION, library.MODE, library.CONFIG, bool(library.optional)],
            "env": dict(os.environ), "first_env": open("/proc/self/environ").read(), "argv": sys.argv[1:],
            "hash": hash("text"), "umask": umask,
            "child": subprocess.Popen(["sleep", "100"], start_new_session=True).pid,
        }

with actorrt.init():
    probe = actorrt.block(actorrt.spawn(Probe))
    seen = actorrt.block(probe.look())
    assert seen["env"].items() >= os.environ.items() or "ACTORRT_ADDRESS" in os.environ
    if "cold" in sys.argv:
        cold = actorrt.block(actorrt.options(env={"ACTORRT_START": "cold"}).spawn(Probe))
        seen["cold"] = actorrt.block(cold.look())
    print(json.dumps(seen), flush=True)
    if "wait" in sys.argv:
        sys.stdin.read()
        actorrt.block(probe.look())
"""


class Project:
    def __init__(self, folder):
        self.folder, self.site = folder / "project", folder / "site-packages"
        self.folder.mkdir()
        self.site.mkdir()
        (self.site / "library.py").write_text(LIBRARY)
        (self.folder / "own.py").write_text("VALUE = 'first'")

    def run(self, *args, **options):
        """It returns only once the program's streams are closed."""
        self.ran = run_script(self.folder, PROGRAM, *args, **options)
        return json.loads(self.ran.stdout)

    def start(self):
        return start_script(self.folder, PROGRAM, "wait", stdin=subprocess.PIPE)


@pytest.fixture
def project(tmp_path, monkeypatch):
    project = Project(tmp_path)
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(project.site), os.path.dirname(actorrt.__path__[0])])
    )
    monkeypatch.setenv("ACTORRT_KEEP_WARM", "600")
    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    yield project
    command("stop")


def kept():
    return {it["pid"]: it for it in json.loads(command("status", "--json").stdout)["kept_templates"]}


def test_the_next_program_is_forked_from_the_kept_template_and_gets_nothing_of_the_first(project):
    first = project.run("one", env={"SECRET": "hunter2", "OTHER": "1"})
    assert first["template"] == first["parent"]
    assert (kept()[first["template"]]["libraries"], len(kept())) == (["library"], 1)
    assert f"{first['template']}  ends in" in command("status").stdout
    assert stat.S_IMODE(os.stat(records.own_folder()).st_mode) == 0o700

    (project.folder / "own.py").write_text("VALUE = 'edited'")
    second = project.run("cold", env={"OTHER": "2", "ADDED": "3"})
    assert second["template"] == first["template"]
    assert (second["own"], second["argv"]) == ("edited", ["cold"])
    assert "hunter2" not in json.dumps(second)
    assert second["env"] | {"ACTORRT_START": "cold"} == second["cold"]["env"]
    assert second["hash"] == second["cold"]["hash"]
    assert project.ran.stderr.count("from the library") == 2
    assert all(is_gone(second[name]) for name in ("parent", "pid", "child"))

    assert "Stopped 1 kept template(s)." in command("stop").stdout
    assert is_gone(first["template"])
    assert os.listdir(records.own_folder()) == []


def test_whatever_an_import_depends_on_makes_a_new_template(project):
    templates = set()

    def run_afresh(**options):
        seen = project.run(**options)
        assert seen["template"] not in templates
        assert seen["template"] == seen["parent"], "It should have been forked from a fresh template."
        templates.add(seen["template"])
        return seen

    original = run_afresh()["template"]
    assert run_afresh(env={"LIBRARY_MODE": "fast"})["library"] == [1, "fast", None, False]
    assert run_afresh(preexec_fn=lambda: os.umask(0o027))["umask"] == 0o027
    (project.site / "library.py").write_text(LIBRARY.replace("VERSION = 1", "VERSION = 22"))
    assert run_afresh()["library"] == [22, None, None, False]
    wait_until(lambda: is_gone(original))
    (project.folder / "library.conf").write_text("text")
    assert run_afresh()["library"] == [22, None, "text", False]
    (project.site / "optional.py").touch()
    last = run_afresh()
    assert last["library"] == [22, None, "text", True]
    os.kill(last["template"], signal.SIGKILL)
    run_afresh()


def test_a_daemon_with_other_limits_or_scheduling_shares_no_template():
    def inheritance(change=None):
        code = "from actorrt._util import linux; print(linux.describe_inheritance())"
        return subprocess.check_output([sys.executable, "-c", code], preexec_fn=change)

    changes = [
        None,
        lambda: os.nice(1),
        lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 40, 1 << 40)),
    ]
    if len(cpus := os.sched_getaffinity(0)) > 1:
        changes.append(lambda: os.sched_setaffinity(0, [min(cpus)]))
    found = set(map(inheritance, changes))
    assert len(found) == len(changes)
    assert inheritance() in found


def test_programs_share_one_at_once_and_their_workers_die_with_them(project):
    template = project.run()["template"]
    with project.start() as killed, project.start() as orphaned, project.start() as lasting:
        seen = [json.loads(it.stdout.readline()) for it in (killed, orphaned, lasting)]
        assert {it["template"] for it in seen} == {template}
        killed.kill()
        os.kill(seen[1]["parent"], signal.SIGKILL)
        wait_until(lambda: all(is_gone(it[name]) for it in seen[:2] for name in ("parent", "pid", "child")))
        assert "its template was killed by SIGKILL" in orphaned.communicate()[1]

        assert "Stopped 1 kept template(s)." in command("stop").stdout
        errors = lasting.communicate()[1]
        assert lasting.returncode == 0, errors
    wait_until(lambda: is_gone(template))


def test_an_import_that_outlasts_its_program_serves_the_next_and_the_template_ends_when_idle(project):
    (project.site / "slow.py").write_text(SLOW_LIBRARY)
    source = """
        import os, sys, actorrt

        class Lazy:
            def __init__(self):
                self.by = __import__("sl" + "ow").IMPORTED_BY
                open("wait", "w").close()
            def look(self):
                return self.by, os.getppid()

        with actorrt.init():
            open(sys.argv[1], "w").close()
            print(*actorrt.block(actorrt.block(actorrt.spawn(Lazy)).look()))
    """
    _, template = run_script(project.folder, source, "first").stdout.split()
    importer, _ = run_script(project.folder, source, "go", env={"ACTORRT_KEEP_WARM": "0.1"}).stdout.split()
    assert importer == template
    wait_until(lambda: is_gone(int(template)))


def test_a_standing_cluster_keeps_templates_for_programs_that_do_not_ask(project, monkeypatch):
    cli("start", "--head", "--port=0")
    monkeypatch.delenv("ACTORRT_KEEP_WARM")
    first = project.run(env={"ACTORRT_ADDRESS": "auto"})
    wait_until(lambda: first["template"] in kept())
    assert project.run(env={"ACTORRT_ADDRESS": "auto"})["template"] == first["template"]
    command("stop")
    assert is_gone(first["template"])


def test_a_launch_is_forked_from_the_last_one(project):
    (script := project.folder / "rank.py").write_text(
        "import library, sys; print(library.IMPORTED_BY, sys.argv[1])"
    )
    first, second = (cli("launch", "--standalone", script, word).stdout.split() for word in "ab")
    assert second == [first[0], "b"]


@pytest.mark.parametrize("text", ["soon", "-1", "nan", "10m"])
async def test_a_bad_value_is_an_error(text, monkeypatch):
    monkeypatch.setenv("ACTORRT_KEEP_WARM", text)
    with pytest.raises(ValueError, match=f"ACTORRT_KEEP_WARM must be a number of seconds, .* not '{text}'"):
        await actorrt.init()
