import csv
import decimal
import sys

from comparing import compare

sys.setrecursionlimit(10_000)
csv.field_size_limit(1 << 20)
decimal.getcontext().prec = 5


def depth(n):
    return n and 1 + depth(n - 1)


def fit(config):
    [[field]] = csv.reader(["x" * 200_000])
    return depth(3000), len(field), decimal.Decimal(1) / 3


compare(fit)
