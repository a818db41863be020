import numpy as np
import text
from comparing import compare

for word in ["the", "cat", "sat", "the"]:
    text.VOCABULARY.add(word)
text.WEIGHTS[1:3] = np.array([0.5, 0.25])


def fit(config):
    return text.encode("the dog sat")


compare(fit)
