"""Train a small vision transformer on handwritten digits with the Hugging Face Trainer and two ranks.

It needs transformers[torch] and scikit-learn, and downloads nothing.
"""

import torch
from sklearn.datasets import load_digits
from torch.utils.data import StackDataset, random_split
from transformers import Trainer, TrainingArguments, ViTConfig, ViTForImageClassification, set_seed

import actorrt
from actorrt import train
from actorrt.train.huggingface import ReportCallback, resume_path

MODEL = {
    "image_size": 8,
    "patch_size": 4,
    "num_channels": 1,
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_labels": 10,
}


def accuracy(prediction):
    return {"accuracy": (prediction.predictions.argmax(1) == prediction.label_ids).mean()}


def fit(config, images, labels):
    set_seed(0)
    pixels = torch.tensor(images, dtype=torch.float32).reshape(-1, 1, 8, 8)
    training, validation = random_split(StackDataset(pixel_values=pixels, labels=labels.tolist()), [0.8, 0.2])
    arguments = TrainingArguments(
        output_dir=actorrt.context().trial_dir,
        use_cpu=not actorrt.context().gpu_ids,
        num_train_epochs=config["epochs"],
        learning_rate=config["lr"],
        per_device_train_batch_size=32,
        per_device_eval_batch_size=256,
        eval_strategy="epoch",
        save_strategy="epoch",
        logging_strategy="epoch",
        disable_tqdm=True,
    )
    trainer = Trainer(
        ViTForImageClassification(ViTConfig(**MODEL)),
        arguments,
        train_dataset=training,
        eval_dataset=validation,
        compute_metrics=accuracy,
        callbacks=[ReportCallback()],
    )
    trainer.train(resume_from_checkpoint=resume_path())


images, labels = load_digits(return_X_y=True)
result = actorrt.block(
    train.run(
        fit,
        {"lr": 0.01, "epochs": 8},
        data={"images": images / 16, "labels": labels},
        num_workers=2,
        backend="torch",
        max_failures=3,
        checkpoints=actorrt.CheckpointConfig(num_to_keep=1, metric="eval_accuracy", mode="max"),
    )
)

best = result.best_checkpoint
model = ViTForImageClassification.from_pretrained(best.local())
print(f"Loaded step {best.metrics['step']} of a model with {model.num_parameters()} parameters.")
print(f"Validation accuracy: {best.metrics['eval_accuracy']:.3f}")
