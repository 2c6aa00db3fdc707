"""Logistic regression on frozen features."""

import numpy as np
from sklearn.linear_model import LogisticRegression

from fieldshot.runtime.base.arrays import Floats, Indices


def fit_logistic_regression(features: Floats, targets: Indices, l2_penalty: float) -> Floats:
    """Return the weights (d + 1, classes) for `features` (n, d). The last row is the bias.

    With two classes there is a single column, the logit of class 1.
    """
    model = LogisticRegression(max_iter=1000)
    # scikit-learn 1.10 deprecates C for alpha = 1 / C. Python 3.10 gets a release without alpha.
    if "alpha" in model.get_params():
        model.set_params(alpha=l2_penalty)
    else:
        model.set_params(C=1 / l2_penalty)
    model.fit(features, targets)
    return np.vstack([model.coef_.T, model.intercept_]).astype(np.float32)
