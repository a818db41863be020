"""What the ranks of these tests do. Ranks import this by name, from the checkout."""

import os
import shutil
import signal
import threading
import time

import actorrt


def restored_step():
    saved = actorrt.get_checkpoint()
    return int((saved / "step").read_text()) if saved else 0


def report_step(step, wait=False, **metrics):
    """Rank 0 saves the step."""
    context, folder = actorrt.context(), None
    if context.rank == 0:
        folder = actorrt.new_checkpoint()
        (folder / "step").write_text(str(step))
    shown = {"n": step, "world": context.world_size, "generation": context.generation, **metrics}
    actorrt.report(shown, checkpoint=folder, wait=wait)


def restores_own_files(config=None):
    """Ranks save different files of one name from a thread, fail, and must each get their own back."""
    rank, saved, folder = actorrt.context().rank, actorrt.get_checkpoint(), actorrt.new_checkpoint()
    if saved is None:
        (folder / f"only-{rank}").touch()
        threading.Timer(0.05, (folder / "state").write_text, [str(rank)]).start()
        actorrt.report({}, checkpoint=folder, wait=True)
        raise RuntimeError("once")
    assert (saved / "state").read_text() == (saved.local() / "state").read_text() == str(rank)
    assert {"only-0", "only-1"} < set(os.listdir(saved))
    shutil.copytree(saved, folder, dirs_exist_ok=True)
    (folder / "state").write_text("0 again")
    actorrt.report({}, checkpoint=folder)


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def wait_for(predicate):
    while not predicate():
        time.sleep(0.005)


def mark(folder, name):
    """Leave this process's id in a file that appears whole."""
    (draft := folder / f".{os.getpid()}").write_text(str(os.getpid()))
    draft.rename(folder / name)


def steps_until_told(config):
    """Saves every step, until the file `stop` exists and all ranks agree on that through its contents."""
    folder, step = config["folder"], restored_step()
    context = actorrt.context()
    while not (folder / "stop").exists() or step < int((folder / "stop").read_text()):
        step += 1
        report_step(step, wait=True)
        mark(folder, f"at-{context.generation}-{context.rank}-of-{context.world_size}")
        (folder / f".step-{context.rank}").write_text(str(step))


def tell_to_stop(folder):
    """A few steps ahead, so that no rank has passed it."""
    step = 0
    while not step:
        step = int((folder / ".step-0").read_text() or 0)
    (folder / ".stop").write_text(str(step + 50))
    (folder / ".stop").rename(folder / "stop")
    return step + 50
