class CFG:
    folds = 5

    class Augment:
        flip = False


class Trainer:
    patience = 3

    def plan(self):
        return CFG.folds, CFG.Augment.flip, self.patience
