"""Reports, checkpoints and preemption for the Hugging Face `Trainer`."""

import os
import shutil
from pathlib import Path
from typing import Any

from actorrt.actors.client.context import context
from actorrt.gang.rank.reporting import get_checkpoint, is_in_run, new_checkpoint, report
from actorrt.storage.checkpoint import Checkpoint
from actorrt.train.frameworks import apply_changed_settings, check_resumed, check_world_size, save_settings
from actorrt.train.optimizer_settings import OptimizerSettings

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
    """Return the checkpoint folder to resume from, or None if there is none yet.

    Example:
        ```python
        trainer.train(resume_from_checkpoint=resume_path())
        ```
    """
    saved = get_checkpoint()
    # The Trainer names what belongs to one rank after that rank, so any rank's copy of another file will do.
    return None if saved is None else os.fspath(Checkpoint(str(saved)))


class ReportCallback(TrainerCallback):
    """Reports the Trainer's metrics whenever it evaluates or saves, and at its last step.

    In a run, the Trainer's checkpoints are stored in the run and not in `output_dir`. Other files are written
    to `<trial_dir>/output-<rank>`, and copied to `output_dir` when training stops. On preemption, the
    callback saves after the next optimizer step and raises `SystemExit`.

    Args:
        require_resume: Whether to raise if the run has a checkpoint but the Trainer starts at step 0. Pass
            False if you load the weights yourself.

    Example:
        ```python
        trainer = Trainer(model, arguments, train_dataset=rows, callbacks=[ReportCallback()])
        trainer.train(resume_from_checkpoint=resume_path())
        ```
    """

    def __init__(self, *, require_resume: bool = True) -> None:
        self._requires_resume = require_resume
        self._logs: dict[str, Any] = {}
        self._reported_step = 0
        self._has_evaluated = self._is_preempted = False
        self._output_dir = ""
        self._settings = OptimizerSettings([])

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **parts: Any) -> None:
        self._logs, self._reported_step, self._has_evaluated = {}, state.global_step, False
        if not is_in_run():
            return
        check_world_size(args.world_size, "Without GPUs, pass use_cpu=True to TrainingArguments.")
        if args.load_best_model_at_end:
            raise ValueError(
                "load_best_model_at_end cannot work in a run, which takes over the checkpoints. "
                "Load the result's best_checkpoint instead."
            )
        if self._requires_resume:
            check_resumed(state.global_step, "Pass resume_from_checkpoint=resume_path() to train().")
        self._settings = OptimizerSettings(_configured_groups(args, parts["optimizer"]))
        apply_changed_settings(
            self._settings, state.global_step, [parts["optimizer"]], [parts["lr_scheduler"]]
        )
        self._output_dir, args.output_dir = args.output_dir, str(_private_output_dir(state.global_step))

    def on_step_begin(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        if self._has_evaluated:  # Only now is it certain that no save follows.
            self._report(args, state)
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
            self._restore_output_dir(args)
            raise SystemExit

    def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        self._logs.update(logs)

    def on_evaluate(self, *_: Any, metrics: dict[str, Any], **__: Any) -> None:
        self._logs.update(metrics)
        self._has_evaluated = True

    def on_save(self, args: TrainingArguments, state: TrainerState, *_: Any, **parts: Any) -> None:
        folder = None
        if is_in_run():
            folder = new_checkpoint()
            saved = Path(args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")
            if saved.exists():  # A rank may have had nothing to save.
                saved.rename(folder)
            save_settings(self._settings, folder, [parts["optimizer"]])
        self._report(args, state, folder)
        if self._is_preempted:
            self._restore_output_dir(args)
            raise SystemExit

    def on_train_end(self, args: TrainingArguments, state: TrainerState, *_: Any, **__: Any) -> None:
        self._restore_output_dir(args)
        if self._has_evaluated or state.global_step != self._reported_step:
            self._report(args, state)

    def _restore_output_dir(self, args: TrainingArguments) -> None:
        """Copy what other callbacks wrote to the private folder. It stays there too, for a next attempt."""
        if self._output_dir:
            private, args.output_dir, self._output_dir = args.output_dir, self._output_dir, ""
            if os.listdir(private):
                shutil.copytree(private, args.output_dir, dirs_exist_ok=True)
            else:
                os.rmdir(private)

    def _save_if_preempted(self, args: TrainingArguments, control: TrainerControl) -> None:
        if not control.should_training_stop and _is_preempted(args):
            self._is_preempted = control.should_save = True

    def _report(self, args: TrainingArguments, state: TrainerState, folder: Path | None = None) -> None:
        logs, self._logs = self._logs, {}
        self._reported_step, self._has_evaluated = state.global_step, False
        try:
            report({**logs, "epoch": state.epoch}, checkpoint=folder, step=state.global_step)
        except BaseException:  # A trial that is stopped here never reaches `on_train_end`.
            self._restore_output_dir(args)
            raise


def _private_output_dir(step: int) -> Path:
    """A folder that no other rank or trial writes, and that outlasts a crash."""
    here = context()
    assert here.trial_dir is not None
    folder = Path(here.trial_dir, f"output-{here.rank}")
    folder.mkdir(parents=True, exist_ok=True)
    for saved in folder.glob(f"{PREFIX_CHECKPOINT_DIR}-*"):
        if (number := saved.name.rpartition("-")[2]).isdecimal() and int(number) > step:
            shutil.rmtree(saved)  # A crash cut this save short.
    return folder


def _configured_groups(args: TrainingArguments, optimizer: Any) -> list[dict[str, Any]]:
    """No hook comes before the checkpoint is loaded, but loading leaves the optimizer's defaults alone."""
    groups = [dict(getattr(optimizer, "defaults", {})) for _ in optimizer.param_groups]
    if len(groups) == 2 and optimizer.param_groups[1].get("weight_decay") == 0:  # As the Trainer makes them.
        groups[0]["weight_decay"], groups[1]["weight_decay"] = args.weight_decay, 0
    return groups


def _is_preempted(args: TrainingArguments) -> bool:
    """Ranks may hear of it a step apart, and must all stop at the same one."""
    if not is_in_run():
        return False
    if args.world_size == 1:
        return context().preempting
    votes = torch.tensor(int(context().preempting), device=args.device)
    torch.distributed.all_reduce(votes)
    return bool(votes)
