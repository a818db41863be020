"""A Hydra app that trains a network on handwritten digits. It needs hydra-core, optuna and scikit-learn.

`python app.py lr=0.01` trains once. `python app.py --multirun` runs the sweep that config.yaml describes.
"""

import hydra
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

import actorrt


@hydra.main(version_base=None, config_path=".", config_name="config")
def main(cfg):
    images, labels = load_digits(return_X_y=True)
    x, x_val, y, y_val = train_test_split(images / 16, labels, random_state=0)
    model = MLPClassifier([cfg.width], learning_rate_init=cfg.lr, random_state=0)
    for _ in range(cfg.epochs):
        model.partial_fit(x, y, classes=range(10))
        accuracy = model.score(x_val, y_val)
        actorrt.report(
            {"accuracy": accuracy}
        )  # This lets ASHA stop a poor job. Outside a sweep it does nothing.
    print(f"Validation accuracy: {accuracy:.3f}")


if __name__ == "__main__":
    main()
