import numpy as np


class Vocabulary:
    def __init__(self):
        self.ids = {"<unk>": 0}

    def add(self, word):
        self.ids.setdefault(word, len(self.ids))


VOCABULARY = Vocabulary()
WEIGHTS = np.ones(8)


def encode(sentence):
    ids = [VOCABULARY.ids.get(word, 0) for word in sentence.split()]
    return ids, WEIGHTS[ids].tolist()
