"""Reports, checkpoints and preemption for Lightning's `Trainer`."""

from pathlib import Path
from typing import Any

from actorrt.actors.client.context import context
from actorrt.gang.rank.reporting import get_checkpoint, is_in_run, new_checkpoint, report
from actorrt.train.frameworks import apply_changed_settings, check_resumed, check_world_size, save_settings
from actorrt.train.optimizer_settings import OptimizerSettings, groups_of

try:
    from lightning.pytorch import LightningModule, Trainer
    from lightning.pytorch.callbacks import Checkpoint
    from lightning.pytorch.plugins.io import AsyncCheckpointIO
except ModuleNotFoundError as error:
    raise ImportError("actorrt.train.lightning needs Lightning: pip install lightning.") from error

__all__ = ["ReportCallback", "resume_path"]

_FILE_NAME = "checkpoint.ckpt"


def resume_path() -> Path | None:
    """Return the checkpoint file to resume from, or None if there is none yet.

    Example:
        ```python
        trainer.fit(model, loader, ckpt_path=resume_path())
        ```
    """
    saved = get_checkpoint()
    return None if saved is None else saved / _FILE_NAME


class ReportCallback(Checkpoint):
    """Reports Lightning's logged metrics and a checkpoint after each epoch, and after each validation.

    On preemption, it saves after the next optimizer step and raises `SystemExit`. It runs after all other
    callbacks, and replaces the default `ModelCheckpoint`. In a run, it turns off Lightning's signal handlers.

    Args:
        require_resume: Whether to raise if the run has a checkpoint but the Trainer starts at step 0. Pass
            False if you load the weights yourself.

    Example:
        ```python
        trainer = lightning.Trainer(max_epochs=10, callbacks=[ReportCallback()])
        trainer.fit(model, loader, ckpt_path=resume_path())
        ```
    """

    def __init__(self, *, require_resume: bool = True) -> None:
        self._requires_resume = require_resume
        self._reported: dict[str, Any] = {}
        self._has_news = False  # A resumed Trainer repeats the hooks that followed its last batch.
        self._step = 0
        self._settings = OptimizerSettings([])

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if not is_in_run():
            return
        # Lightning's SIGTERM handler starts a collective in one rank alone, and has no public switch.
        trainer._signal_connector.register_signal_handlers = _keep_handlers
        if stage == "fit":
            check_world_size(trainer.world_size, "Set `devices` and `num_nodes` from actorrt.context().")
            if isinstance(trainer.strategy.checkpoint_io, AsyncCheckpointIO):
                raise ValueError("Remove AsyncCheckpointIO: a checkpoint must be whole when it is reported.")

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._settings = OptimizerSettings(groups_of(trainer.optimizers))

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._step, self._has_news = trainer.global_step, False
        if self._requires_resume:
            check_resumed(self._step, "Pass ckpt_path=resume_path() to fit().")
        apply_changed_settings(self._settings, self._step, trainer.optimizers, trainer.lr_scheduler_configs)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._reported = dict(trainer.callback_metrics)  # Lightning renews them once more after an epoch.

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._has_news = True
        earlier, self._step = self._step, trainer.global_step
        # Accumulated gradients are not saved, and the end of an epoch is about to report in any case.
        if self._step != earlier and not _ends_epoch(trainer) and _is_preempted(trainer):
            self._report(trainer)
            raise SystemExit

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn == "fit" and not trainer.sanity_checking and not _ends_epoch(trainer):
            self._report(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._report(trainer)
        is_last = trainer.current_epoch + 1 == trainer.max_epochs or trainer.global_step == trainer.max_steps
        if not is_last and not trainer.should_stop and _is_preempted(trainer):
            raise SystemExit

    def _report(self, trainer: Trainer) -> None:
        if not self._has_news:
            return
        # Lightning keeps each metric until it is logged again, and an old score is not this checkpoint's.
        logged = dict(trainer.callback_metrics)
        metrics = {name: value for name, value in logged.items() if value is not self._reported.get(name)}
        self._reported, self._has_news = logged, False
        folder = None
        if is_in_run():
            folder = new_checkpoint()
            trainer.save_checkpoint(folder / _FILE_NAME, weights_only=False)
            save_settings(self._settings, folder, trainer.optimizers)
        report({"epoch": trainer.current_epoch, **metrics}, checkpoint=folder, step=trainer.global_step)


def _keep_handlers() -> None:
    pass


def _ends_epoch(trainer: Trainer) -> bool:
    return bool(trainer.is_last_batch or trainer.global_step == trainer.max_steps)


def _is_preempted(trainer: Trainer) -> bool:
    """Ranks may hear of it a step apart, and must all stop at the same one."""
    return is_in_run() and bool(trainer.strategy.reduce_boolean_decision(context().preempting, all=False))
