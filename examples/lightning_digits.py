"""Train a Lightning network on handwritten digits with two ranks. Needs lightning and scikit-learn.

Kill a rank along the way, and the run goes on from its last checkpoint.
"""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset, random_split

import actorrt
from actorrt import train
from actorrt.train.lightning import ReportCallback, resume_path


class Classifier(lightning.LightningModule):
    def __init__(self, width, lr):
        super().__init__()
        self.save_hyperparameters()
        self.layers = nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Linear(width, 10))

    def training_step(self, batch):
        images, labels = batch
        loss = nn.functional.cross_entropy(self.layers(images), labels)
        self.log("loss", loss, on_step=False, on_epoch=True, sync_dist=True)
        return loss

    def validation_step(self, batch):
        images, labels = batch
        self.log("accuracy", (self.layers(images).argmax(1) == labels).float().mean(), sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=self.hparams.lr)


def fit(config, images, labels):
    lightning.seed_everything(0)
    digits = TensorDataset(torch.tensor(images, dtype=torch.float32), torch.tensor(labels))
    training, validation = random_split(digits, [0.8, 0.2])
    context = actorrt.context()
    trainer = lightning.Trainer(
        max_epochs=config["epochs"],
        devices=context.local_world_size,
        num_nodes=context.world_size // context.local_world_size,
        callbacks=[ReportCallback()],
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(
        Classifier(config["width"], config["lr"]),
        DataLoader(training, batch_size=32, shuffle=True),
        DataLoader(validation, batch_size=256),
        ckpt_path=resume_path(),
    )


images, labels = load_digits(return_X_y=True)
result = actorrt.block(
    train.run(
        fit,
        {"width": 64, "lr": 0.01, "epochs": 8},
        data={"images": images / 16, "labels": labels},
        num_workers=2,
        backend="torch",
        max_failures=3,
        checkpoints=actorrt.CheckpointConfig(num_to_keep=1, metric="accuracy", mode="max"),
    )
)

best = result.best_checkpoint
model = Classifier.load_from_checkpoint(best / "checkpoint.ckpt")
print(f"Loaded epoch {best.metrics['epoch']} of a network of width {model.hparams.width}.")
print(f"Validation accuracy: {best.metrics['accuracy']:.3f}")
