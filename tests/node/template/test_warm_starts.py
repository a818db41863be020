"""A forked worker cannot be told from a cold one. Where both can run, each test runs on both."""

import asyncio
import atexit
import gzip
import importlib
import os
import signal
import sys
import threading

import psutil
import pytest

import actorrt
from actorrt import tune
from actorrt.actors.client.handle import view_of
from actorrt.actors.client.one_shot import start_one_shot
from actorrt.node.template.fork_server import ACTOR_SPARES_MAX, SPARES_MAX
from tests.support import descendants, is_gone, overview, run_script, until
from tests.workers import Mixed, Plain


@pytest.fixture(params=["warm", "cold"])
def start(request, monkeypatch):
    monkeypatch.setenv("ACTORRT_START", request.param)
    return request.param


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Installs a module, which notes the pid that imported it."""
    (folder := tmp_path / "site-packages").mkdir()
    monkeypatch.syspath_prepend(folder)

    def install(name, source=""):
        (folder / f"{name}.py").write_text(f"import os\nIMPORTED_BY = os.getpid()\n{source}")

    return install


@pytest.fixture
def own_code(tmp_path, monkeypatch, library):
    (folder := tmp_path / "project").mkdir()
    monkeypatch.syspath_prepend(folder)
    return folder


class Importer(Plain):
    def __init__(self, name):
        self.module = __import__(name)

    def read(self, attribute):
        return getattr(self.module, attribute)

    def was_preloaded(self):
        return os.getpid() != self.module.IMPORTED_BY


class Setter(Importer):
    def __init__(self, name, log=os.devnull, **variables):
        with open(log, "a") as file:
            file.write("ran ")
        os.environ.update(variables)
        self.module = __import__(name)


async def cold_reason(actor):
    actors = (await overview())["actors"]
    return next(entry["cold_reason"] for entry in actors if entry["id"] == view_of(actor).id)


async def second(*args, options=None, **kwargs):
    """An actor that starts after a first one has taught the template."""
    for _ in range(2):
        actor = await (options or actorrt).spawn(Importer, *args, **kwargs)
    return actor


def test_random_streams_differ_in_every_worker_with_numpy_sklearn_and_torch(tmp_path):
    source = """
        import os, random, sys, tempfile, uuid
        from random import random as bare_random
        import numpy as np, psutil, torch
        from numpy.random import rand
        from sklearn.model_selection import train_test_split
        import actorrt
        from actorrt import block

        class Drawer:
            def draw(self):
                return [
                    bare_random(), rand(), random.random(), np.random.rand(),
                    np.random.default_rng().random(),
                    torch.rand(2).tolist(), torch.nn.Linear(3, 1).weight.tolist(),
                    train_test_split(list(range(100)))[0], uuid.uuid4(), tempfile.mktemp(),
                ]
            def seeded(self):
                random.seed(1), np.random.seed(1), torch.manual_seed(1)
                return [bare_random(), rand(), torch.rand(2).tolist(), train_test_split(list(range(9)))]
            def compute(self):
                square = torch.ones(300, 300)
                return float((square @ square).sum()) + (square.numpy() @ square.numpy())[0, 0]
            def parent(self):
                parent = psutil.Process().parent()
                return parent.name(), any("libtorch" in m.path for m in parent.memory_maps())

        block(actorrt.init())
        starts = {"warm": (4, ("actorrt-templ", True)), "cold": (2, ("actorrt-node", False))}
        for start, (count, parent) in starts.items():
            options = actorrt.options(env={"ACTORRT_START": start})
            actors = [block(options.spawn(Drawer)) for _ in range(count)]
            for draws in zip(*[block(actor.draw()) for actor in actors]):
                assert len(set(map(repr, draws))) == count, (start, draws)
            for actor in actors:
                assert block(actor.seeded()) == Drawer().seeded(), start
                assert block(actor.compute()) == 27_000_300, start
                assert block(actor.parent()) == parent
    """
    run_script(tmp_path, source)


def test_thread_pools_and_imports_see_the_environment_as_in_a_cold_worker(tmp_path):
    source = """
        import os, actorrt
        from actorrt import block

        class Sizes:
            def __init__(self, threads=None):
                if threads:
                    os.environ["OMP_NUM_THREADS"] = threads
                import numpy, sklearn.linear_model, threadpoolctl, torch
                pools = {pool["num_threads"] for pool in threadpoolctl.threadpool_info()}
                variables = {k: v for k, v in os.environ.items() if k != "ACTORRT_START"}
                self.seen = torch.get_num_threads(), pools, variables
            def get(self):
                return self.seen

        def seen(*args, **env):
            return block(block(actorrt.options(env=env).spawn(Sizes, *args)).get())

        block(actorrt.init())
        cold = seen(OMP_NUM_THREADS="1", ACTORRT_START="cold")
        assert cold[:2] == (1, {1})
        assert seen(OMP_NUM_THREADS="1") == cold, "a variable given in options"
        assert seen(OMP_NUM_THREADS="2")[0] == min(2, os.cpu_count())
        assert seen("1", OMP_NUM_THREADS="2") == cold, "a variable set just before the import"
    """
    run_script(tmp_path, source)


async def test_a_worker_has_the_callers_environment_and_a_clean_process(cluster, monkeypatch):
    def observe():
        import signal

        return {
            "env": {key: value for key, value in os.environ.items() if key != "ACTORRT_START"},
            "cwd": os.getcwd(),
            "path": sys.path,
            "argv": sys.argv,
            "threads": len(os.listdir("/proc/self/task")),
            "descriptors": len(os.listdir("/proc/self/fd")),
            "leads its session": os.getsid(0) == os.getpid(),
            "signals": [str(signal.getsignal(n)) for n in (signal.SIGCHLD, signal.SIGINT, signal.SIGHUP)],
            "stdin": sys.stdin.read(),
        }

    monkeypatch.setenv("SET_AFTER_INIT", "é\udcff")
    warm, cold = [
        await actorrt.options(env={"ACTORRT_START": start, "RANK": "3"}).spawn(Plain)
        for start in ("warm", "cold")
    ]
    seen = await warm.run(observe)
    assert seen == await cold.run(observe)
    assert seen["env"] == {**os.environ, "RANK": "3", "CUDA_VISIBLE_DEVICES": ""}
    assert [await cold_reason(warm), await cold_reason(cold)] == [None, "ACTORRT_START is cold"]


async def test_files_threads_and_exit_handlers_are_finished(cluster, tmp_path, start):
    for ending in ("task returns", "exit", "kill", "shutdown"):
        (tmp_path / ending).mkdir()
        await check_that_all_is_finished(tmp_path / ending, ending)


async def check_that_all_is_finished(folder, ending):
    def leave_things_open():
        import logging.handlers

        import numpy as np

        kept = sys.kept = [open(folder / "text", "w"), gzip.open(folder / "zipped", "wt")]  # noqa: SIM115
        kept.append(open(folder / "array", "wb"))  # noqa: SIM115
        np.save(kept.pop(), np.arange(3))
        for file in kept:
            file.write("kept")
        handler = logging.handlers.MemoryHandler(100, target=logging.FileHandler(folder / "log"))
        logging.getLogger("buffered").addHandler(handler)
        logging.getLogger("buffered").warning("kept")
        atexit.register((folder / "atexit").write_text, "kept")

        def finish_last():
            threading.main_thread().join()
            (folder / "thread").write_text("kept")

        threading.Thread(target=finish_last).start()

    if ending == "task returns":
        await start_one_shot(
            leave_things_open, (), options=actorrt.options()._of_worker, label="t", kind="t"
        ).ended
    else:
        actor = await actorrt.spawn(Plain)
        await actor.run(leave_things_open)
        endings = {"exit": lambda: actor.run(sys.exit), "kill": lambda: actorrt.kill(actor)}
        await asyncio.gather(endings.get(ending, actorrt.shutdown)(), return_exceptions=True)
    assert [(folder / name).read_text().strip() for name in ("text", "log", "atexit", "thread")] == [
        "kept"
    ] * 4
    assert gzip.decompress((folder / "zipped").read_bytes()) == b"kept"
    assert (folder / "array").stat().st_size == 128 + 3 * 8


async def test_a_template_learns_lazy_imports_and_remembers_them(library):
    library("lazy")

    def imported_elsewhere():
        return os.getpid() != __import__("lazy").IMPORTED_BY

    async def fresh_actor_has_it():
        return await (await actorrt.spawn(Plain)).run(imported_elsewhere)

    async with actorrt.init():
        assert not await fresh_actor_has_it()
        await until(fresh_actor_has_it)
    async with actorrt.init():
        assert await fresh_actor_has_it()


async def test_imports_are_replayed_in_the_order_in_which_they_started(cluster, library):
    library("outer", "from inner import SAW")
    library("inner", "import sys\nSAW = 'outer' in sys.modules")
    actor = await second("outer")
    assert (await actor.was_preloaded(), await actor.read("SAW")) == (True, True)


async def test_edited_code_is_never_stale(cluster, own_code, start):
    for version in ("1", "22", "333"):
        (own_code / "mine.py").write_text(f"VERSION = {version!r}")
        assert await (await actorrt.spawn(Importer, "mine")).read("VERSION") == version


async def test_an_upgraded_library_retires_its_template_but_not_its_workers(cluster, library, tmp_path):
    library("upgraded", "VERSION = 1")
    old = await second("upgraded")
    (tmp_path / "site-packages/upgraded.py").unlink()
    library("upgraded", "VERSION = 200")
    new = await actorrt.spawn(Importer, "upgraded")
    assert [await actor.read("VERSION") for actor in (old, new)] == [1, 200]
    assert await old.was_preloaded()
    assert await new.was_preloaded()


async def test_a_new_file_that_shadows_a_preloaded_library_wins(cluster, library, own_code):
    library("shadowed", "WHOSE = 'library'")
    assert await (await second("shadowed")).was_preloaded()
    (own_code / "shadowed.py").write_text("WHOSE = 'mine'")
    assert await (await actorrt.spawn(Importer, "shadowed")).read("WHOSE") == "mine"


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        (
            "import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
            "threads",
        ),
        ("import _thread, time; _thread.start_new_thread(time.sleep, (600,))", "threads"),
        ("import subprocess; HELPER = subprocess.Popen(['sleep', '600'])", "start a process"),
        ("import mine", "mine.py, which is not installed"),
    ],
)
async def test_where_a_fork_is_not_safe_the_worker_starts_cold_and_says_why(
    cluster, library, own_code, source, reason
):
    library("hazard", source)
    (own_code / "mine.py").touch()
    actor = await second("hazard")
    assert not await actor.was_preloaded()
    assert reason in await cold_reason(actor)
    assert await cold_reason(await actorrt.spawn(Plain)) is None


async def test_a_library_that_computes_with_torch_on_import_does_not_hang_its_workers(cluster, library):
    library(
        "eager",
        "import torch\ntorch.set_num_threads(2)\ndef total(): return int(torch.ones(400_000).sum())\ntotal()",
    )
    actor = await second("eager")
    assert await actor.apply(lambda self: self.module.total()) == 400_000
    assert "threads" in await cold_reason(actor)


async def test_a_variable_set_before_an_import_reaches_it_and_the_constructor_runs_once(
    cluster, library, tmp_path
):
    library("reader", "SAW = os.environ.get('READER_MODE')")
    assert await (await second("reader")).was_preloaded()
    actor = await actorrt.spawn(Setter, "reader", tmp_path / "log", READER_MODE="late")
    assert await actor.read("SAW") == "late"
    assert await cold_reason(actor) == "it sets variables and then imports reader"
    assert (tmp_path / "log").read_text() == "ran "
    assert await (await actorrt.spawn(Importer, "reader")).was_preloaded()


@pytest.mark.parametrize("where", ["method", "own module", "own module's top"])
async def test_an_assignment_is_foreseen_and_only_its_readers_are_left_out(cluster, library, own_code, where):
    class Late:
        def work(self, mode):
            os.environ["READER_MODE"] = mode
            import bystander
            import user

            return user.SAW, os.getpid() != bystander.IMPORTED_BY

    class LateInModule:
        def work(self, mode):
            import prepare

            prepare.choose(mode)
            import bystander
            import user

            return user.SAW, os.getpid() != bystander.IMPORTED_BY

    library("reader", "SAW = os.environ.get('READER_MODE')")
    library("user", "from reader import SAW")
    library("bystander")
    (own_code / "prepare.py").write_text(
        "import os\ndef choose(mode): _set(mode)\ndef _set(mode): os.environ['READER_MODE'] = mode"
        if where == "own module"
        else "import os\nos.environ['READER_MODE'] = 'b'\ndef choose(mode): pass"
    )
    await second("user")

    async def bystander_is_preloaded():
        actor = await actorrt.spawn(Late if where == "method" else LateInModule)
        saw, is_preloaded = await actor.work("b")
        assert (saw, await cold_reason(actor)) == ("b", "it sets READER_MODE and then imports reader")
        return is_preloaded

    await until(bystander_is_preloaded)


async def test_a_per_worker_variable_that_an_import_reads_gets_a_template_for_each_value(cluster, library):
    library("ranked", "SAW = os.environ.get('RANK')")
    await actorrt.spawn(Importer, "ranked")
    for rank in ("0", "1", "0"):
        actor = await actorrt.options(env={"RANK": rank}).spawn(Importer, "ranked")
        assert (await actor.read("SAW"), await actor.was_preloaded()) == (rank, True)


async def test_a_variable_that_cannot_matter_to_an_import_leaves_a_worker_warm(cluster, library):
    class Harmless(Importer):
        def __init__(self):
            os.environ["MASTER_PORT"] = str(os.getpid())
            os.environ.update(WANDB_MODE="offline")
            os.environ["READER_MODE"] = "as it is"
            os.environ.setdefault("READER_MODE", "another")
            self.module = __import__("reader")

    library("reader", "import numpy\nSAW = os.environ.get('READER_MODE')")
    options = actorrt.options(env={"READER_MODE": "as it is"})
    await options.spawn(Harmless)
    actor = await options.spawn(Harmless)
    assert (await actor.was_preloaded(), await cold_reason(actor)) == (True, None)


def set_then_import():
    os.environ["READER_MODE"] = "late"
    return importlib.import_module("user").SAW


async def test_after_an_unforeseen_assignment_a_python_package_is_imported_afresh(cluster, library):
    library("reader", "SAW = os.environ.get('READER_MODE')")
    library("user", "from reader import SAW")
    library("other_user", "from reader import SAW")
    await second("user"), await second("other_user")
    actor, earlier = await actorrt.spawn(Plain), await actorrt.spawn(Plain)
    assert await actor.run(set_then_import) == "late"
    assert await actor.run(lambda: __import__("other_user").SAW) == "late"
    await earlier.run(lambda: __import__("other_user").SAW)
    assert await earlier.run(set_then_import) is None, "as in a cold worker, which has imported it by then"


async def test_after_an_unforeseen_assignment_native_code_is_refused_and_successors_are_right():
    def set_then_ask():
        os.environ["NUMPY_MADVISE_HUGEPAGE"] = "0"
        import numpy

        return numpy._core.multiarray._get_madvise_hugepage()

    async with actorrt.init():
        await second("numpy")
        actor = await actorrt.spawn(Plain)
        for _ in range(2):
            with pytest.raises(actorrt.ActorrtError, match=r"numpy.*NUMPY_MADVISE_HUGEPAGE.*options\(env="):
                await actor.run(set_then_ask)
        await actorrt.kill(actor)
        assert not await (await actorrt.spawn(Plain)).run(set_then_ask)
    async with actorrt.init():
        await second("numpy")
        assert not await (await actorrt.spawn(Plain)).run(set_then_ask)


async def test_a_trial_that_sets_a_variable_for_native_code_runs_once(cluster, tmp_path):
    def fit(config):
        with open(tmp_path / "log", "a") as file:
            file.write("ran ")
        os.environ["NUMPY_MADVISE_HUGEPAGE"] = str(config["on"])
        import numpy

        return {"on": int(numpy._core.multiarray._get_madvise_hugepage())}

    await second("numpy", options=actorrt.options(num_cpus=1))
    trials = await tune.run(fit, {"on": tune.grid_search([0, 1, 0])}, storage=tmp_path, max_concurrent=1)
    assert [trial.last_result["on"] for trial in trials] == [0, 1, 0]
    assert (tmp_path / "log").read_text() == "ran " * 3


async def test_a_librarys_variables_are_set_only_once_the_worker_imports_it(cluster, library):
    def before_and_after(name):
        return os.environ.get("SET_BY_LIBRARY"), __import__(name) and os.environ.get("SET_BY_LIBRARY")

    library("setter", "os.environ['SET_BY_LIBRARY'] = 'yes'")
    library("user", "import setter")
    library("second_reader", "import user\nSAW = os.environ.get('SET_BY_LIBRARY')")
    assert await (await second("user")).was_preloaded()
    assert await (await actorrt.spawn(Plain)).run(before_and_after, "user") == (None, "yes")
    actor = await second("second_reader")
    assert (await actor.was_preloaded(), await actor.read("SAW")) == (True, "yes")


async def test_a_variable_that_one_library_sets_reaches_another_only_in_workers_that_import_both(
    cluster, library
):
    def import_in_order(*names):
        return [__import__(name) for name in names][-1].SAW

    library("setter", "os.environ['SET_BY_LIBRARY'] = 'yes'")
    library("reader", "SAW = os.environ.get('SET_BY_LIBRARY')")
    library("both", "import setter\nfrom reader import SAW")
    assert await (await second("reader")).was_preloaded()
    for names, expected in 2 * [(["setter", "reader"], "yes"), (["reader"], None), (["both"], "yes")]:
        assert await (await actorrt.spawn(Plain)).run(import_in_order, *names) == expected, names
    actor = await actorrt.spawn(Importer, "reader")
    assert (await actor.was_preloaded(), await actor.read("SAW")) == (True, None)
    assert "setter sets SET_BY_LIBRARY" in await cold_reason(actor)


class Survey:
    """Imports many libraries, each of which has a `value` function."""

    def __init__(self, names):
        self.modules = [__import__(name) for name in names]

    def preloaded(self):
        return [os.getpid() != module.IMPORTED_BY for module in self.modules]

    def values(self):
        return [module.value() for module in self.modules]


RANDOM_PRELUDE = """
import copy, random, secrets, tempfile, time, uuid
import numpy as np, torch
def seeded(generator, *seed):
    generator.seed(*seed)
    return generator
"""
GENERATORS = [
    *("random.Random({})", "seeded(random.Random(), {})", "copy.deepcopy(random.Random({}))"),
    *("np.random.default_rng({})", "np.random.RandomState({})", "np.random.Generator(np.random.Philox({}))"),
]
DRAWS = [
    *("uuid.uuid4()", "uuid.uuid1()", "os.urandom(8)", "secrets.token_hex()", "tempfile.mktemp()"),
    *("random.random()", "random.Random().random()", "(G := random.Random()).random()", "np.random.rand()"),
    *(
        "np.random.default_rng().random()",
        "(G := np.random.default_rng()).random()",
        "torch.rand(2).tolist()",
    ),
    *("np.random.SeedSequence().entropy", "(G := torch.Generator()).seed()"),
]


async def test_forks_share_no_randomness_that_a_library_took_from_the_system_on_import(cluster, library):
    def generators(*seeds):
        return [f"G = {it.format(seed)}\nvalue = G.random" for it in GENERATORS for seed in seeds]

    unseeded = [*generators(""), "G = np.random.default_rng()\nvalue = lambda: G.spawn(1)[0].random()"]
    constant = [
        *generators("0", "2**31 - 1"),
        "value = torch.Generator().manual_seed(0xDEADBEEF).initial_seed",
    ]
    drawn = [f"X = {it}\nvalue = lambda: X" for it in DRAWS]
    drawn += generators("os.getpid()", "time.time_ns() % 2**32", "secrets.randbits(32)")
    library("seed_source", "import secrets\nSEED = secrets.randbits(32)")
    drawn += ["from seed_source import SEED\nvalue = random.Random(SEED).random"]
    sources = [*unseeded, *constant, *drawn]
    names = [f"random_{index}" for index in range(len(sources))]
    for name, source in zip(names, sources, strict=True):
        library(name, RANDOM_PRELUDE + source)

    actors = [await actorrt.spawn(Survey, names) for _ in range(3)]
    preloaded = await actors[-1].preloaded()
    assert [source for source, it in zip(sources, preloaded, strict=True) if not it] == drawn
    assert "on import, so it is not preloaded" in await cold_reason(actors[-1])
    values = zip(sources, *[await actor.values() for actor in actors], strict=True)
    distinct = {source: len(set(map(repr, drawn))) for source, *drawn in values}
    assert distinct == {source: 1 if source in constant else 3 for source in sources}


CHANGES = {
    "json.dumps = lambda value: 'patched'": "json.dumps(1)",
    "json.JSONEncoder.item_separator = ';'": "json.JSONEncoder().encode([1, 2])",
    "host.SCALE = 2": "host.SCALE",
    "host.register('extra')": "list(host.REGISTRY)",
    "host.Model.layers.append(1)": "host.Model.layers",
    "host.CONFIG.options['mode'] = 'fast'": "host.CONFIG.options",
    "numpy.seterr(all='raise')": "numpy.geterr()",
    "warnings.simplefilter('error')": "warnings.filters[0][0] == 'error'",
}
HOST = """
SCALE, REGISTRY = 1, {}
def register(name): REGISTRY[name] = None
class Model:
    layers = []
    def __init__(self): self.options = {}
CONFIG = Model()
"""


async def test_what_a_library_changes_elsewhere_is_in_effect_only_in_workers_that_import_it(cluster, library):
    library("host", HOST)
    for index, change in enumerate(CHANGES):
        library(f"changer_{index}", f"import json, warnings, host, numpy\n{change}")
    library(
        "observer", f"import json, warnings, host, numpy\nvalue = lambda: [{', '.join(CHANGES.values())}]"
    )
    changing = [f"changer_{index}" for index in range(len(CHANGES))]

    async def observe(names, **env):
        actor = await actorrt.options(env=env).spawn(Importer, "observer")
        await actor.run(lambda: [__import__(name).IMPORTED_BY for name in names])
        return await actor.apply(lambda self: self.module.value())

    changed, plain = await observe(changing), await observe([], ACTORRT_START="cold")
    assert all(one != other for one, other in zip(changed, plain, strict=True))
    assert [await observe([]), await observe(changing)] == [plain, changed]
    actor = await actorrt.spawn(Importer, "observer")
    assert await actor.was_preloaded()
    assert await cold_reason(actor) == "changer_0 changes json.dumps on import, so it is not preloaded"


async def test_a_library_that_changes_another_is_preloaded_for_a_class_that_uses_it(cluster, library):
    library("host", HOST)
    library("plugin", "import host\nhost.register('plugin')")
    plugin = importlib.import_module("plugin")
    del sys.modules["host"]

    class User:
        def was_preloaded(self):
            return os.getpid() != plugin.IMPORTED_BY

    user = await actorrt.spawn(User)
    del sys.modules["plugin"]
    assert (await user.was_preloaded(), await cold_reason(user)) == (True, None)
    assert await (await actorrt.spawn(Importer, "host")).read("REGISTRY") == {}


async def test_all_workers_of_a_session_share_a_hash_seed_that_their_variables_do_not_show(
    cluster, monkeypatch
):
    def observe():
        return hash("text"), {name: value for name, value in os.environ.items() if "HASHSEED" in name}

    async def in_child():
        os.environ["CHANGED_BY_PARENT"] = "1"
        return await (await actorrt.spawn(Plain)).run(observe)

    monkeypatch.delenv("PYTHONHASHSEED", raising=False)
    parent = await actorrt.spawn(Mixed)
    seen = await parent.run(observe)
    assert seen[1] == {}
    assert await (await actorrt.options(env={"ACTORRT_START": "cold"}).spawn(Plain)).run(observe) == seen
    assert await parent.run_async(in_child) == seen
    chosen = await actorrt.options(env={"PYTHONHASHSEED": "0"}).spawn(Plain)
    assert await chosen.run(lambda: (sys.flags.hash_randomization, observe()[1])) == (
        0,
        {"PYTHONHASHSEED": "0"},
    )


async def test_an_actors_thread_pools_follow_its_cpus_unless_the_user_has_chosen(monkeypatch, tmp_path):
    names = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")

    async def counts(**options):
        actor = await actorrt.options(**options).spawn(Plain)
        return await actor.run(lambda: " ".join(os.environ.get(name, "-") for name in names))

    async def fit(config):
        return {"own": await counts(num_cpus=2), "given": await counts(num_cpus=1, env={names[0]: "3"})}

    for name in names:
        monkeypatch.delenv(name, raising=False)
    async with actorrt.init(num_cpus=8):
        assert await counts(num_cpus=0.5) == "1 1 1"
        assert len(descendants(name="actorrt-templ")) == 1, "the one that init started"
        assert await counts() == "- - -"
        [trial] = await tune.run(fit, {}, storage=tmp_path)
        assert (trial.last_result["own"], trial.last_result["given"]) == ("2 2 2", "3 - -")
        monkeypatch.setenv(names[0], "5")
        assert await counts(num_cpus=1) == "5 - -"


async def test_a_workers_exit_leaves_what_its_template_made(library, tmp_path):
    made = f"os.makedirs(PATH := {str(tmp_path)!r} + f'/{{IMPORTED_BY}}')"
    library("scratch", f"import weakref\n{made}\nweakref.finalize(os, os.rmdir, PATH)")
    async with actorrt.init():
        actor = await second("scratch")
        path = await actor.read("PATH")
        assert await actor.was_preloaded()
        await actorrt.kill(actor)
        assert os.path.isdir(path)
    assert not os.path.exists(path)


async def test_a_failed_cuda_fork_turns_the_whole_session_cold(cluster):
    def fail_as_torch_does():
        raise RuntimeError(
            "Cannot re-initialize CUDA in forked subprocess. To use CUDA with multiprocessing..."
        )

    actor = await actorrt.spawn(Plain)
    with pytest.raises(RuntimeError):
        await actor.run(fail_as_torch_does)
    await actorrt.kill(actor)
    assert "CUDA" in await cold_reason(await actorrt.spawn(Importer, "os"))


async def test_a_death_is_reported_while_the_template_is_importing(cluster, library, tmp_path):
    gate, reached = tmp_path / "gate", tmp_path / "reached"
    library(
        "slow",
        "import time, importlib.util\nin_template = open('/proc/self/comm').read().startswith('actorrt-t')\n"
        f"while in_template and not os.path.exists({str(gate)!r}):\n"
        f"    open({str(reached)!r}, 'w'); importlib.util.find_spec('absent'); time.sleep(0.005)",
    )
    actor = await actorrt.spawn(Importer, "slow")
    await until(reached.exists)
    await actorrt.kill(actor)
    gate.touch()


async def test_workers_may_use_multiprocessing(cluster, start):
    def use_pools():
        import multiprocessing

        results = []
        for method in ("fork", "spawn"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                results += pool.map(abs, [-1])
        return results

    assert await (await actorrt.spawn(Plain)).run(use_pools) == [1, 1]


async def test_idle_templates_are_bounded(cluster):
    for n in range(8):
        await actorrt.kill(await actorrt.options(env={"DISTINCT": str(n)}).spawn(Plain))
    await until(lambda: len(psutil.Process(*descendants(name="actorrt-node")).children()) <= 4)


async def test_spares_grow_with_use_up_to_a_bound_and_their_deaths_harm_nobody(cluster):
    class Own:
        def pid(self):
            return os.getpid()

    def spares():
        return descendants(name="actorrt-spare")

    first = await actorrt.spawn(Own)
    await until(lambda: len(spares()) == 1)
    others = [await actorrt.spawn(Own) for _ in range(2 * SPARES_MAX)]
    stock = await until(lambda: len(found := spares()) > 1 and found)
    assert len(stock) <= ACTOR_SPARES_MAX
    os.kill(stock[-1], signal.SIGKILL)
    await until(lambda: all(map(is_gone, stock)))
    actors = [first, *others, await actorrt.spawn(Own)]
    assert len({await actor.pid() for actor in actors}) == len(actors)
