import pytest

import actorrt
from actorrt import train
from tests.engines.frameworks import isolated as isolated

pytestmark = [pytest.mark.engines, pytest.mark.timeout(300)]


def fit(args, ctx):
    import tensorflow as tf

    if ctx.job_name == "ps":
        cluster = tf.train.ClusterSpec(ctx.cluster_spec)
        tf.distribute.Server(cluster, job_name="ps", task_index=ctx.task_index).join()
    # The strategy refuses a cluster that has a ps.
    own = tf.distribute.cluster_resolver.TFConfigClusterResolver()
    if "ps" in ctx.cluster_spec:
        spec = tf.train.ClusterSpec({job: hosts for job, hosts in ctx.cluster_spec.items() if job != "ps"})
        own = tf.distribute.cluster_resolver.SimpleClusterResolver(
            spec, task_type=own.task_type, task_id=own.task_id, rpc_layer="grpc"
        )
    strategy = tf.distribute.MultiWorkerMirroredStrategy(own)
    with strategy.scope():
        weights = tf.Variable(tf.random.normal([2]))
    # Each worker sees one input only, so neither could learn both weights alone.
    x = tf.one_hot(int(not strategy.extended.should_checkpoint), 2)

    def step():
        with tf.GradientTape() as tape:
            loss = tf.square(tf.tensordot(x, weights - args["target"], 1))
        return tape.gradient(loss, weights)

    @tf.function
    def descend():
        weights.assign_sub(0.25 * strategy.reduce("SUM", strategy.run(step), axis=None))

    for _ in range(30):
        descend()
    return {"weights": weights.numpy().tolist(), "replicas": strategy.num_replicas_in_sync}


@pytest.mark.parametrize("roles", [{"chief": 1, "worker": 1}, {"worker": 2, "ps": 1}])
def test_workers_end_with_identical_weights(roles):
    returned = actorrt.block(train.run_roles(fit, {"target": [3.0, -2.0]}, roles=roles))
    first, second = returned.get("chief", []) + returned["worker"]
    assert first["replicas"] == second["replicas"] == 2
    assert first["weights"] == second["weights"] == pytest.approx([3.0, -2.0], abs=1e-4)


def test_example(run_example):
    accuracy, output = run_example("tensorflow_roles.py")
    assert accuracy > 0.85
    assert "the same weights: True" in output
