"""The process-wide settings of Python and of libraries reach workers."""

import subprocess
import sys
import textwrap

from tests.actors.state.programs import COMPARE, agreed_answer, write_modules
from tests.support import run_script


def test_torch_and_numpy_each_as_they_were_when_a_module_was_imported(tmp_path):
    script = """
        import actorrt, numpy as np, torch
        import early
        torch.set_default_dtype(torch.float64)
        import late
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.set_float32_matmul_precision("medium")
        torch.backends.cudnn.benchmark = True
        torch.nn.Linear.reset_parameters = lambda self: self.weight.data.fill_(3)
        torch.set_grad_enabled(False), np.seterr(divide="raise"), np.set_printoptions(precision=2)
        torch.manual_seed(1), np.random.seed(2)

        def answer():
            return [
                early.ONES.dtype, late.ONES.dtype, torch.ones(1).dtype, torch.backends.cudnn.benchmark,
                torch.is_deterministic_algorithms_warn_only_enabled(), torch.get_float32_matmul_precision(),
                torch.nn.Linear(1, 1, bias=False)(torch.ones(1)), np.geterr()["divide"], str(np.ones(1) / 3),
            ]
    """
    ones = "import torch\nONES = torch.ones(1)"
    assert agreed_answer(tmp_path, script, early=ones, late=ones) == (
        "[torch.float32, torch.float64, torch.float64, True, True, 'medium', tensor([3.]), 'raise', '[0.33]']"
    )


def test_warning_filters_interpreter_flags_and_pythons_own_settings(tmp_path):
    script = """
        import csv, decimal, sys, warnings
        import noisy

        warnings.filterwarnings("error", "fatal", noisy.Noise)
        sys.setrecursionlimit(3000), csv.field_size_limit(5)
        decimal.getcontext().prec = 3

        def raises(*warning):
            try:
                warnings.warn(*warning)
            except Warning:
                return True
            return False

        def answer():
            from noisy import Noise
            return (
                __debug__, sys.flags.optimize, raises("Fatal!", Noise), raises("mild", Noise),
                raises("", FutureWarning), sys.getrecursionlimit(), csv.field_size_limit(),
                str(decimal.Decimal(1) / 3),
            )
    """
    write_modules(tmp_path, noisy="class Noise(Warning): ...")
    (tmp_path / "main.py").write_text(
        textwrap.dedent(script) + COMPARE.split("assert")[0] + "print(*{*seen})"
    )
    command = [sys.executable, "-O", "-Werror::FutureWarning", "main.py"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert ran.stdout == "(False, 1, True, False, True, 3000, 5, '0.333')\n"


def test_each_log_line_comes_once_with_the_callers_format_level_and_files(tmp_path):
    own = """
        import logging, os
        log = logging.getLogger("own")
        log.addHandler(logging.FileHandler(f"rank{os.environ.get('RANK')}.log"))
    """
    script = """
        import logging, sys
        import actorrt, own
        from actorrt import train

        class Shouting(logging.Handler):
            def emit(self, record):
                print(record.getMessage().upper())

        handlers = [logging.StreamHandler(sys.stdout), logging.FileHandler("all.log", "w"), Shouting()]
        logging.basicConfig(level=logging.INFO, format="%(name)s: %(message)s", handlers=handlers)
        logging.getLogger("quiet").setLevel(logging.ERROR)
        own.log.info("caller")

        def fit(config):
            own.log.info("rank"), own.log.debug("hidden"), logging.getLogger("quiet").info("hidden")

        actorrt.block(train.run(fit, num_workers=1))
    """
    write_modules(tmp_path, own=own)
    lines = [line.rpartition(") ")[2] for line in run_script(tmp_path, script).stdout.splitlines()]
    assert lines == ["own: caller", "CALLER", "own: rank", "RANK"]
    files = [(tmp_path / name).read_text() for name in ("all.log", "rankNone.log", "rank0.log")]
    assert files == ["own: caller\nown: rank\n", "caller\n", "rank\n"]


SEEDED = """
    import random, sys
    import numpy as np
    import actorrt
    from actorrt import block, tune

    def draw(config=None):
        return {"drawn": [random.random(), np.random.rand()]}

    if sys.argv[1] == "seeded":
        random.seed(1), np.random.seed(2)
    runs = [block(tune.run(draw, {}, num_samples=2, progress=False)) for _ in range(2)]
    draws = [trial.last_result["drawn"] for run in runs for trial in run]
    assert len({number for drawn in draws for number in drawn}) == 8
    print(draws[0][1] == draw()["drawn"][1], draws)
"""


def test_a_seeded_program_repeats_and_no_two_of_its_workers_draw_the_same(tmp_path):
    first, second, unseeded = (
        run_script(tmp_path, SEEDED, how).stdout for how in ("seeded", "seeded", "not")
    )
    assert first == second and first.startswith("True [[0.13436424411240122, 0.43599490214200376]")
    assert unseeded.startswith("False")


def test_a_module_that_seeds_on_import_seeds_each_worker_itself(tmp_path):
    script = """
        import numpy as np, actorrt, seeding
        from actorrt import train

        def fit(config):
            assert seeding and np.random.rand() == np.random.RandomState(10 + actorrt.context().rank).rand()

        actorrt.block(train.run(fit, num_workers=2))
    """
    write_modules(
        tmp_path, seeding="import os, numpy\nnumpy.random.seed(10 + int(os.environ.get('RANK', 5)))"
    )
    run_script(tmp_path, script)
