def normalize(weights):
    assert sum(weights) == 1, "not normalized"
    return [weight / sum(weights) for weight in weights], __debug__
