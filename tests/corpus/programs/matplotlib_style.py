import matplotlib as mpl
from matplotlib import rcParams
from matplotlib.figure import Figure

from comparing import compare

mpl.use("Agg")
mpl.rc("figure", figsize=(3, 2))


def fit(config):
    rcParams["figure.dpi"] = 50
    return Figure().bbox.size.tolist()


compare(fit)
