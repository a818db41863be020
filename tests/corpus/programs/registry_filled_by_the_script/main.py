from comparing import compare
from registry import build, register


@register("wide")
class Wide:
    width = 512


def fit(config):
    return build("wide").width, build("small").width, isinstance(build("wide"), Wide)


compare(fit)
