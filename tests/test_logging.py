"""actorrt's warnings go through `logging`, whose root logger is left to the user."""

from tests.launch.agents import launch, write_script
from tests.support import cli, run_script

UNTOUCHED = "([], 30)"
PRINT_ROOT = "import logging; print((logging.root.handlers, logging.root.level))"


def test_the_root_logger_is_untouched_in_caller_actor_trial_and_rank(tmp_path):
    source = """
        import logging
        import actorrt
        from actorrt import block, integrations, jobs, train, tune

        def root(config=None):
            return {"root": str((logging.root.handlers, logging.root.level))}

        class Actor:
            def read(self):
                return root()

        block(actorrt.init(num_cpus=2))
        print(block(block(actorrt.spawn(Actor)).read())["root"])
        print(block(tune.run(root, {}, progress=False))[0].last_result["root"])
        print(block(train.run(root, num_workers=1, progress=False)).metrics["root"])
        block(actorrt.shutdown())
        print(root()["root"])
    """
    done = run_script(tmp_path, source)
    assert (done.stdout.splitlines(), done.stderr) == ([UNTOUCHED] * 4, "")


def test_scripts_do_not_inherit_the_logging_of_the_command_that_runs_them(tmp_path):
    script = write_script(tmp_path, PRINT_ROOT)
    assert launch(tmp_path, "--standalone", script).stdout == f"{UNTOUCHED}\n"
    source = f"""
        import actorrt
        from actorrt import tune
        {PRINT_ROOT}
        actorrt.block(tune.run(lambda config: exec({PRINT_ROOT!r}), {{}}, progress=False))
    """
    script = write_script(tmp_path, source)
    assert cli("run", "--nodes", 1, script, cwd=tmp_path).stdout.count(UNTOUCHED) == 2


def test_a_warning_in_a_worker_reaches_the_handler_that_its_user_set_up(tmp_path):
    source = """
        import logging, os
        import actorrt
        from actorrt import tune

        class Forgetful(tune.Trainable):
            def setup(self, config):
                logging.basicConfig(filename="trial.log", format="%(name)s %(levelname)s %(message)s")

            def step(self):
                return {"score": 1}

        class PauseOnce(tune.FIFOScheduler):
            def on_trial_result(self, controller, trial, result):
                return tune.Decision.PAUSE if result["training_iteration"] == 1 else tune.Decision.CONTINUE

        stop = {"training_iteration": 2}
        actorrt.block(tune.run(Forgetful, {}, scheduler=PauseOnce(), stop=stop, progress=False))
    """
    assert run_script(tmp_path, source).stderr == ""
    assert (tmp_path / "trial.log").read_text().startswith("actorrt WARNING Forgetful has no save_checkpoint")
