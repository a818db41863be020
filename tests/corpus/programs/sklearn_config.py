import numpy as np
import sklearn
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from comparing import compare

sklearn.set_config(transform_output="pandas", print_changed_only=False)


class Clip(TransformerMixin, BaseEstimator):
    def fit(self, x, y=None):
        self.limit_ = 1
        return self

    def transform(self, x):
        return x.clip(-self.limit_, self.limit_)


pipeline = make_pipeline(StandardScaler(), Clip())


def fit(config):
    return pipeline.fit_transform(np.array([[0.0], [1.0], [5.0]])), pipeline[0]


compare(fit)
