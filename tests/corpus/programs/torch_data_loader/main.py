import dataset
from comparing import compare
from torch.utils.data import DataLoader

dataset.SCALE = 10


def collate(rows):
    return sum(rows)


def fit(config):
    return list(DataLoader(dataset.Squares(), batch_size=2, num_workers=1, collate_fn=collate))


if __name__ == "__main__":
    compare(fit)
