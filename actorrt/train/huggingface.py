"""Reports, checkpoints and preemption for the Hugging Face `Trainer`."""

import os
import shutil
from pathlib import Path
from typing import Any

from actorrt.actors.context import context
from actorrt.gang.reporting import get_checkpoint, is_in_run, new_checkpoint, report
from actorrt.train.frameworks import check_world_size, warn_unless_resumed

try:
    import torch
    from transformers import TrainerCallback, TrainerControl, TrainerState, TrainingArguments
    from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR
except ModuleNotFoundError as error:
    raise ImportError(
        "actorrt.train.huggingface needs Transformers and torch: pip install 'transformers[torch]'."
    ) from error

__all__ = ["ReportCallback", "resume_path"]


def resume_path() -> str | None:
    """What to pass to `Trainer.train` as `resume_from_checkpoint`: this attempt's checkpoint, or None."""
    saved = get_checkpoint()
    return None if saved is None else os.fspath(saved)


class ReportCallback(TrainerCallback):
    """Reports once for each step at which the Trainer evaluates or saves, and for its last step.

    In a run the Trainer's checkpoints go to the run, and not to `output_dir`. On preemption it saves
    after the next optimizer step, and unwinds the function with `SystemExit`.
    """

    def __init__(self) -> None:
        self._logs: dict[str, Any] = {}
        self._reported_step = 0
        self._has_evaluated = self._is_preempted = False
        self._output_dir = ""

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self._logs, self._reported_step, self._has_evaluated = {}, state.global_step, False
        if not is_in_run():
            return
        check_world_size(args.world_size, "Without GPUs, pass use_cpu=True to TrainingArguments.")
        if args.load_best_model_at_end:
            raise ValueError(
                "load_best_model_at_end cannot work in a run, which takes over the checkpoints. "
                "Load the result's best_checkpoint instead."
            )
        warn_unless_resumed(state.global_step, "Pass resume_from_checkpoint=resume_path() to train().")
        # Each rank saves where `report` can take the files by renaming, and no other trial writes.
        self._output_dir, args.output_dir = args.output_dir, str(new_checkpoint())

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        if self._has_evaluated:  # Only now is it certain that no save follows.
            self._report(state)
        self._is_preempted = False  # save_strategy="best" may have overruled the save.

    def on_step_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        # The end of an epoch may be about to evaluate and save, and a resumed Trainer would skip that.
        ends_epoch = state.epoch % 1 == 0
        if not ends_epoch:
            self._save_if_preempted(args, control)

    def on_epoch_end(
        self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **_: Any
    ) -> None:
        if state.global_step != self._reported_step:
            self._save_if_preempted(args, control)
        elif not control.should_training_stop and _is_preempted(args):
            raise SystemExit

    def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        self._logs.update(logs)

    def on_evaluate(self, *_: Any, metrics: dict[str, Any], **__: Any) -> None:
        self._logs.update(metrics)
        self._has_evaluated = True

    def on_save(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        folder = None
        if is_in_run():
            folder = new_checkpoint()
            saved = Path(args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")
            if saved.exists():  # A rank may have had nothing to save.
                saved.rename(folder)
        self._report(state, folder)
        if self._is_preempted:
            raise SystemExit

    def on_train_end(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        if is_in_run():
            staged, args.output_dir = args.output_dir, self._output_dir
            if os.listdir(staged):  # Other callbacks wrote these.
                shutil.copytree(staged, args.output_dir, dirs_exist_ok=True)
        if self._has_evaluated or state.global_step != self._reported_step:
            self._report(state)

    def _save_if_preempted(self, args: TrainingArguments, control: TrainerControl) -> None:
        if not control.should_training_stop and _is_preempted(args):
            self._is_preempted = control.should_save = True

    def _report(self, state: TrainerState, folder: Path | None = None) -> None:
        logs, self._logs = self._logs, {}
        self._reported_step, self._has_evaluated = state.global_step, False
        report({**logs, "epoch": state.epoch}, checkpoint=folder, step=state.global_step)


def _is_preempted(args: TrainingArguments) -> bool:
    """Ranks may hear of it a step apart, and must all stop at the same one."""
    if not is_in_run():
        return False
    if args.world_size == 1:
        return context().preempting
    votes = torch.tensor(int(context().preempting), device=args.device)
    torch.distributed.all_reduce(votes)
    return bool(votes)
