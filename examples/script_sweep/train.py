"""Train a small network on scikit-learn's digits. It knows nothing of sweeps: see sweep.yaml."""

import argparse

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lr", type=float, default=1e-3)
    parser.add_argument("--width", type=int, default=32)
    parser.add_argument("--activation", choices=["relu", "tanh"], default="relu")
    parser.add_argument("--epochs", type=int, default=10)
    args = parser.parse_args()

    rows, labels = load_digits(return_X_y=True)
    rows, test_rows, labels, test_labels = train_test_split(rows / 16, labels, random_state=0)
    model = MLPClassifier([args.width], args.activation, learning_rate_init=args.lr, random_state=0)
    for epoch in range(1, args.epochs + 1):
        model.partial_fit(rows, labels, classes=range(10))
        print(f"epoch {epoch}: loss {model.loss_:.4f}, accuracy {model.score(test_rows, test_labels):.4f}")


if __name__ == "__main__":
    main()
