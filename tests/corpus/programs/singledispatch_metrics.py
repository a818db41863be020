from functools import singledispatch

from comparing import compare


@singledispatch
def to_scalar(value):
    return float(value)


@to_scalar.register
def _(value: list):
    return sum(map(to_scalar, value)) / len(value)


print(to_scalar([1, 2]))
compare(lambda config: to_scalar([1, [2, 4]]))
