LOSSES = []


def register(function):
    LOSSES.append(function)
    return function
