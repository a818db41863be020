def error(a, b):
    return abs(a - b)


class Meter:
    def unit(self):
        return "m"


def evaluate():
    return error(1, 4), Meter().unit()
