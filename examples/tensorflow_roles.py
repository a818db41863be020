"""Train one TensorFlow network on two workers, which find each other through TF_CONFIG.

It needs tensorflow and scikit-learn.
"""

import argparse

import tensorflow as tf
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import actorrt
from actorrt import train


def fit(args, ctx):
    strategy = tf.distribute.MultiWorkerMirroredStrategy()
    images, labels = load_digits(return_X_y=True)
    x, x_held, y, y_held = train_test_split((images / 16).astype("float32"), labels, random_state=0)
    rows = tf.data.Dataset.from_tensor_slices((x, y)).shuffle(len(x), seed=0).repeat(args.epochs)
    batches = strategy.experimental_distribute_dataset(rows.batch(args.batch_size, drop_remainder=True))

    with strategy.scope():
        layers = [tf.keras.Input((64,)), tf.keras.layers.Dense(64, "relu"), tf.keras.layers.Dense(10)]
        model = tf.keras.Sequential(layers)
        optimizer = tf.keras.optimizers.Adam(args.lr)

    def step(images, labels):
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, model(images))
            loss = tf.nn.compute_average_loss(losses)
        weights = model.trainable_variables
        optimizer.apply_gradients(zip(tape.gradient(loss, weights), weights, strict=True))

    # The loop is written out, as model.fit in Keras 3 fails under this strategy.
    step_everywhere = tf.function(lambda batch: strategy.run(step, batch))
    for batch in batches:
        step_everywhere(batch)

    accuracy = (model(x_held).numpy().argmax(1) == y_held).mean()
    print(f"{ctx.job_name} {ctx.task_index} is done.")
    return {"accuracy": float(accuracy), "weights": model.get_weights()}


args = argparse.Namespace(epochs=4, batch_size=128, lr=0.03)
returned = actorrt.block(train.run_roles(fit, args, roles={"chief": 1, "worker": 1}))

(chief,), (worker,) = returned["chief"], returned["worker"]
same = all((ours == theirs).all() for ours, theirs in zip(chief["weights"], worker["weights"], strict=True))
print(f"Both workers have the same weights: {same}")
print(f"Validation accuracy: {chief['accuracy']:.3f}")
