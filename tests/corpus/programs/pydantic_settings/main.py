from comparing import compare
from schema import describe, settings

settings.optimizer.lr = 0.5
settings.tags.add("ablation")

compare(lambda config: describe())
