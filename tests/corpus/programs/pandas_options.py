import pandas as pd

from comparing import compare

pd.set_option("display.max_rows", 4)
pd.options.display.float_format = "{:.1f}".format
pd.options.future.infer_string = False


def fit(config):
    frame = pd.DataFrame({"loss": [1 / n for n in range(1, 9)], "split": "train"})
    print(frame)
    return frame["split"].dtype


compare(fit)
