"""A user's Lightning code. Its metrics also say how each attempt began."""

import time

import lightning
import torch
from torch.utils.data import DataLoader, TensorDataset

import actorrt
from actorrt.train.lightning import ReportCallback, resume_path
from tests.engines.faults import strike

ROWS = 64  # In batches of 8, two ranks take 4 steps an epoch.


class Regression(lightning.LightningModule):
    def __init__(self, config):
        super().__init__()
        self.config, self.called_at = config, time.time()
        self.layer = torch.nn.Linear(4, 1)

    def on_train_start(self):
        self.first_step = self.global_step

    def training_step(self, batch):
        strike(self.config, self.global_step + 1)
        return torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val_loss", torch.nn.functional.mse_loss(self.layer(batch[0]), batch[1]), sync_dist=True)

    def on_train_epoch_end(self):
        sums = self.all_gather(self.layer.weight.sum())
        self.log_dict(
            {"first_step": self.first_step, "ranks": sums.numel(), "drift": sums.max() - sums.min()}
        )

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=self.config.get("lr", 0.02), momentum=0.5)

    def on_save_checkpoint(self, checkpoint):
        checkpoint["called_at"] = self.called_at


def fit(config):
    torch.manual_seed(0)
    x = torch.randn(ROWS, 4)
    rows = TensorDataset(x, x.sum(1, keepdim=True))
    model = Regression(config)
    options = {"max_epochs": 4, "devices": actorrt.context().world_size, **config.get("trainer", {})}
    trainer = lightning.Trainer(
        accelerator="cpu",
        callbacks=[ReportCallback(**config.get("callback", {}))],
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        **options,
    )
    loader = DataLoader(rows, batch_size=8)
    saved = resume_path()
    trainer.fit(model, loader, loader, ckpt_path=None if config.get("forgets") else saved)
    assert trainer.current_epoch == trainer.max_epochs or trainer.global_step == trainer.max_steps
