"""A kept template serves the next program, and only where a fresh one would be no different."""

import json
import os
import resource
import signal
import stat
import subprocess
from functools import partial
from pathlib import Path

import pytest

import actorrt
from actorrt._util import linux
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
HAS_FLAG = os.path.exists("flag")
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
import json, os, resource, subprocess, sys
import actorrt, library

class Probe:
    def look(self):
        import own
        os.write(library.OWN_STDERR, b"from the library\\n")
        os.umask(umask := os.umask(0))
        return {
            "template": library.IMPORTED_BY, "parent": os.getppid(), "pid": os.getpid(), "own": own.VALUE,
            "library": [library.VERSION, library.MODE, library.CONFIG, bool(library.optional)],
            "flag": library.HAS_FLAG, "cwd": os.getcwd(), "cpus": sorted(os.sched_getaffinity(0)),
            "limit": resource.getrlimit(resource.RLIMIT_FSIZE)[0],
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
AS_ANOTHER_USER = """
import os, socket, sys
os.setuid(65534)
line = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
line.settimeout(4)  # It would wait longer than this for a request of its own user.
line.connect(sys.argv[1])
assert line.recv(1) == b""
"""


class Project:
    def __init__(self, folder):
        self.folder, self.site = folder / "project", folder / "site-packages"
        self._templates = set()
        self.folder.mkdir()
        self.site.mkdir()
        (self.site / "library.py").write_text(LIBRARY)
        (self.folder / "own.py").write_text("VALUE = 'first'")

    def run(self, *args, **options):
        """It returns only once the program's streams are closed."""
        self.ran = run_script(self.folder, PROGRAM, *args, **options)
        seen = json.loads(self.ran.stdout)
        self._templates.add(seen["template"])
        return seen

    def run_afresh(self, **options):
        earlier = set(self._templates)
        seen = self.run(**options)
        assert seen["template"] == seen["parent"] not in earlier, "It should have got a fresh template."
        return seen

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
    held = [os.readlink(it) for it in Path(f"/proc/{first['template']}/fd").iterdir()]
    [listener] = [it for it in held if held.count(it) == 1]  # It has both ends of any pipe.
    assert listener.startswith("socket:")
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


def test_whatever_an_import_has_read_makes_a_new_template(project):
    original = project.run_afresh()["template"]
    assert project.run_afresh(env={"LIBRARY_MODE": "fast"})["library"] == [1, "fast", None, False]
    (project.site / "library.py").write_text(LIBRARY.replace("VERSION = 1", "VERSION = 22"))
    assert project.run_afresh()["library"] == [22, None, None, False]
    wait_until(lambda: is_gone(original))
    (project.folder / "library.conf").write_text("text")
    assert project.run_afresh()["library"] == [22, None, "text", False]
    (project.folder / "flag").touch()
    assert project.run_afresh()["flag"]
    (project.folder / "optional.py").touch()
    assert project.run()["library"] == [22, None, "text", True]


def test_a_variable_that_only_native_code_reads_makes_a_new_template(project):
    code = """#include <stdlib.h>
    int is_set;
    __attribute__((constructor)) void load(void) { is_set = !!getenv("UNDER_THE_HOOD"); }
    """
    path = project.site / "native.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", path, "-xc", "-"], input=code, text=True, check=True)
    loading = f"import ctypes; MODE = ctypes.c_int.in_dll(ctypes.CDLL('{path}'), 'is_set').value"
    (project.site / "library.py").write_text(LIBRARY + loading)
    first = project.run_afresh()
    assert project.run_afresh(env={"UNDER_THE_HOOD": "1"})["library"][1] == 1
    last = project.run(env={"SOMETHING_ELSE": "1"})
    assert (last["template"], last["library"][1]) == (first["template"], 0)


def test_a_template_whose_library_has_a_log_open_says_that_it_is_not_kept(project):
    (project.site / "library.py").write_text(LIBRARY + "LOG = open('library.log', 'w')")
    assert is_gone(project.run_afresh()["template"])
    assert f"A library has opened {project.folder}/library.log for writing" in project.ran.stderr


def test_whatever_a_process_inherits_makes_a_new_template(project):
    first = project.run_afresh()
    assert project.run_afresh(preexec_fn=lambda: os.umask(0o027))["umask"] == 0o027
    limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (1 << 40, 1 << 40))
    assert project.run_afresh(preexec_fn=limit)["limit"] == 1 << 40
    if len(first["cpus"]) > 1:
        pin = partial(os.sched_setaffinity, 0, first["cpus"][:1])
        assert project.run_afresh(preexec_fn=pin)["cpus"] == first["cpus"][:1]
    assert project.run_afresh(cwd=project.site)["cwd"] == str(project.site)
    assert project.run_afresh(env={"PYTHONHASHSEED": "7"})["hash"] != first["hash"]
    project.run_afresh(env={"SLURM_JOB_ID": "2"})
    with open("/proc/self/cgroup", "rb") as cgroup:
        assert cgroup.read() in linux.describe_inheritance()


def test_only_its_user_reaches_a_template(project):
    template = project.run()["template"]
    os.chmod(folder := records.own_folder(), 0o755)
    try:
        project.run_afresh()
        assert f"{folder} must be yours, with mode 700" in project.ran.stderr
        if os.geteuid() == 0:  # Even if the files let another user in, the template does not.
            os.chmod(f"{folder}/{template}.socket", 0o777)
            run_script(project.folder, AS_ANOTHER_USER, f"{template}.socket", name="other.py", cwd=folder)
    finally:
        os.chmod(folder, 0o700)
    os.kill(template, signal.SIGKILL)
    wait_until(lambda: is_gone(template))
    project.run_afresh()


def test_programs_share_one_at_once_and_their_workers_die_with_them(project):
    template = project.run()["template"]
    with project.start() as killed, project.start() as orphaned, project.start() as lasting:
        seen = [json.loads(it.stdout.readline()) for it in (killed, orphaned, lasting)]
        assert {it["template"] for it in seen} == {template}
        killed.kill()
        os.kill(seen[1]["parent"], signal.SIGKILL)
        wait_until(lambda: all(is_gone(it[name]) for it in seen[:2] for name in ("parent", "pid", "child")))
        assert "its template was killed by SIGKILL" in orphaned.communicate()[1]

        assert command("stop", "--kept").stdout == "Stopped 1 kept template(s).\n"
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

    # A private cluster's workers are now beneath the standing one's daemon.
    monkeypatch.setenv("ACTORRT_KEEP_WARM", "600")
    with project.start() as private:
        assert json.loads(private.stdout.readline())["template"] == first["template"]
        command("stop", "--force")
        errors = private.communicate()[1]
        assert private.returncode == 0, errors
    wait_until(lambda: is_gone(first["template"]))


def test_a_launch_is_forked_from_the_last_one(project):
    (script := project.folder / "rank.py").write_text(
        "import library, sys; print(library.IMPORTED_BY, sys.argv[1])"
    )
    first, second = (cli("launch", "--standalone", script, word).stdout.split() for word in "ab")
    assert second == [first[0], "b"]


@pytest.mark.parametrize("text", ["-1", "10m"])
async def test_a_bad_value_is_an_error(text, monkeypatch):
    monkeypatch.setenv("ACTORRT_KEEP_WARM", text)
    with pytest.raises(ValueError, match=f"ACTORRT_KEEP_WARM must be a number of seconds, .* not '{text}'"):
        await actorrt.init()
