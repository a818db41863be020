import state


def batches(config):
    return [state.args.batch_size] * state.args.steps
