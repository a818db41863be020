class Task:
    by_name = {}

    def __init_subclass__(cls):
        cls.by_name[cls.name] = cls


class Copy(Task):
    name = "copy"

    def label(self, x):
        return x
