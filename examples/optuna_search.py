"""Let Optuna's TPE choose a support vector machine for handwritten digits, in a conditional space.

Trials are compared by cross-validation. The test rows are used once, for the winner.
"""

from sklearn.datasets import load_digits
from sklearn.model_selection import cross_val_score, train_test_split
from sklearn.svm import SVC

import actorrt
from actorrt import tune

SPACE = {
    "C": tune.loguniform(1e-2, 1e3),
    # Each kernel has parameters of its own.
    "kernel": tune.choice(
        [
            {"kernel": "linear"},
            {"kernel": "rbf", "gamma": tune.loguniform(1e-3, 1)},
            {"kernel": "poly", "degree": tune.qrandint(2, 5), "coef0": tune.quniform(0, 1, 0.1)},
        ]
    ),
}


def make_model(config):
    return SVC(C=config["C"], **config["kernel"])


def score(config, x, y):
    return {"accuracy": cross_val_score(make_model(config), x, y, cv=3).mean()}


images, labels = load_digits(return_X_y=True)
x, x_test, y, y_test = train_test_split(images / 16, labels, test_size=0.2, stratify=labels, random_state=0)

results = actorrt.block(
    tune.run(
        score,
        SPACE,
        data={"x": x, "y": y},
        num_samples=24,
        metric="accuracy",
        mode="max",
        searcher=tune.OptunaSearch(points_to_evaluate=[{"C": 1, "kernel": {"kernel": "linear"}}]),
        max_concurrent=4,  # The sampler learns only from trials that have ended.
        seed=0,
    )
)

best = results.best
print(f"\nFirst point: {results[0].last_result['accuracy']:.3f} with {results[0].config}")
print(f"Best: {best.last_result['accuracy']:.3f} with {best.config}")
accuracy = make_model(best.config).fit(x, y).score(x_test, y_test)
print(f"Test accuracy: {accuracy:.3f} on {len(y_test)} held-out rows")
