"""Train on a DataFrame in two Spark executors, and then predict each row of another.

It needs pyspark and scikit-learn. Run it with spark-submit, on a cluster that has two executors.
"""

import asyncio

import numpy as np
from pyspark.sql import SparkSession
from sklearn.datasets import load_digits

from actorrt.engines import spark


def fit(args, ctx):
    """Softmax regression on this task's share of the rows."""
    weights = np.zeros((64, 10))
    for _ in range(args["epochs"]):
        for batch in ctx.feed:
            x, y = np.array([row.pixels for row in batch]), [row.label for row in batch]
            scores = np.exp(x @ weights)
            errors = scores / scores.sum(axis=1, keepdims=True) - np.eye(10)[y]
            weights -= args["lr"] * x.T @ errors / len(batch)
    return weights


def predict(weights, ctx):
    for batch in ctx.feed:
        scores = np.array([row.pixels for row in batch]) @ weights
        ctx.feed.put(scores.argmax(axis=1).tolist())


async def main():
    session = SparkSession.builder.appName("digits").getOrCreate()
    images, labels = load_digits(return_X_y=True)
    rows = list(zip((images / 16).tolist(), labels.tolist(), strict=True))
    training, held = (
        session.createDataFrame(part, "pixels array<double>, label int") for part in (rows[300:], rows[:300])
    )
    sc, roles = session.sparkContext, {"worker": 2}
    fitted = await spark.run_roles(sc, fit, {"epochs": 20, "lr": 0.5}, roles, data=training, batch_size=32)
    weights = np.mean(fitted["worker"], axis=0)
    guesses = await spark.run_roles(sc, predict, weights, roles, data=held, collect=True)
    print(f"Validation accuracy: {np.mean(guesses == labels[:300]):.3f}")
    session.stop()


asyncio.run(main())
