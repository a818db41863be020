# command: ipython main.py
# %%
from comparing import compare

# %%
SCALE = 1


class Model:
    def loss(self, x):
        return SCALE * abs(x)


def fit(config):
    return Model().loss(-3)


# %%
compare(fit)


# %%
def loss(self, x):
    return SCALE * x**2


Model.loss = loss
SCALE = 2
# %%
compare(fit, same_actor=True)
