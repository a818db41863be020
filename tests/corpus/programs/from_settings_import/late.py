from settings import BATCH


def steps(rows=1024, batch=BATCH):
    return rows // batch
