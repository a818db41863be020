MODELS = {}


def register(name):
    def add(cls):
        if name in MODELS:
            raise KeyError(f"{name} is registered already")
        MODELS[name] = cls
        return cls

    return add


def build(name):
    return MODELS[name]()


@register("small")
class Small:
    width = 8
