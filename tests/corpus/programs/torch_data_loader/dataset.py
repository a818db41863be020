from torch.utils.data import Dataset

SCALE = 1


class Squares(Dataset):
    def __len__(self):
        return 4

    def __getitem__(self, index):
        return SCALE * index**2
