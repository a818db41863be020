from settings import BATCH
