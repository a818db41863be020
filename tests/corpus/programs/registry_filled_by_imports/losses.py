from registry import register


@register
def square(x):
    return x * x
