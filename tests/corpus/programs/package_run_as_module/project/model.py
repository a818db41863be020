from . import defaults


def describe():
    return f"resnet{defaults.MODEL['depth']}/{defaults.MODEL['head']['classes']}"
