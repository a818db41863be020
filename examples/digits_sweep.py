"""Tune a scikit-learn network on handwritten digits with ASHA, each trial in a process of its own.

Trials are compared on a validation split. The test rows are used once, for the winner.
"""

import pickle

import numpy as np
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import actorrt
from actorrt import tune

EPOCHS = 27

SPACE = {
    "learning_rate_init": tune.loguniform(1e-4, 1e-1),
    "alpha": tune.loguniform(1e-6, 1.0),
    "hidden_layer_sizes": tune.choice([(32,), (64,), (128,), (64, 64)]),
    "batch_size": tune.choice([32, 64, 128]),
    "activation": tune.choice(["relu", "tanh"]),
}


def fit(config, train, validation):
    model = MLPClassifier(**config, random_state=0)
    x, y = validation
    for _ in range(EPOCHS):
        model.partial_fit(*train, classes=np.arange(10))
        folder = actorrt.new_checkpoint()
        (folder / "model.pkl").write_bytes(pickle.dumps(model))
        metrics = {"loss": log_loss(y, model.predict_proba(x)), "accuracy": model.score(x, y)}
        actorrt.report(metrics, checkpoint=folder)


def split(x, y, share):
    x_rest, x_part, y_rest, y_part = train_test_split(x, y, test_size=share, stratify=y, random_state=0)
    return (x_rest, y_rest), (x_part, y_part)


images, labels = load_digits(return_X_y=True)
rest, test = split(images / 16, labels, 0.2)
train, validation = split(*rest, 0.25)

results = actorrt.block(
    tune.run(
        fit,
        SPACE,
        data={"train": train, "validation": validation},
        num_samples=64,
        metric="loss",
        mode="min",
        scheduler=tune.ASHA(max_t=EPOCHS, grace_period=3, reduction_factor=3),
        checkpoints=actorrt.CheckpointConfig(num_to_keep=1),
        seed=0,
    )
)

best = results.best
checkpoint = best.best_checkpoint
model = pickle.loads((checkpoint / "model.pkl").read_bytes())
epochs = sum(len(trial.history) for trial in results)

print(f"\n{len(results)} trials ran {epochs} epochs; without ASHA they would run {len(results) * EPOCHS}.")
print(f"Best configuration (trial {best.id}, epoch {checkpoint.metrics['training_iteration']}):")
for name, value in best.config.items():
    print(f"  {name} = {value:.3g}" if isinstance(value, float) else f"  {name} = {value}")
print(f"Validation accuracy: {checkpoint.metrics['accuracy']:.3f}")
print(f"Test accuracy: {model.score(*test):.3f} on {len(test[1])} held-out rows")
