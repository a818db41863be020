from pathlib import Path

DATA = Path("data")


def use(dataset):
    global DATA
    DATA = DATA / dataset
