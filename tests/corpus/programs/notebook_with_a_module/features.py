COLUMNS = ["id", "price"]
WINDOW = 1


def names():
    return [f"{column}_{WINDOW}d" for column in COLUMNS]
