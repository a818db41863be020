class AttrDict(dict):
    __setattr__ = dict.__setitem__

    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


C = AttrDict(name="default", solver=AttrDict(lr=0.1, steps=10))


def merge(node, values):
    for key, value in values.items():
        if isinstance(value, dict):
            merge(node[key], value)
        else:
            node[key] = value
