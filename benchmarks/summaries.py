"""Classical baselines on per-sensor summaries of what was known at an hour."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from slan_runtime.timeline.clock import HOUR
from slan_runtime.timeline.measurements import resolve


def summaries(cohort, hour):
    """[stays, features]: eleven summaries of each input, NaN where it was not measured."""
    rows = resolve(cohort.measurements, cohort.schema)
    rows = rows[rows.time <= hour * HOUR]
    frame = pd.DataFrame(
        {"stay": rows.stay, "sensor": rows.sensor, "hours": rows.time / HOUR, "value": rows.value}
    )
    grouped = frame.groupby(["stay", "sensor"])
    table = grouped["value"].agg(["first", "last", "min", "max", "mean", "median", "std", "count"])
    table["change"], table["age"] = table["last"] - table["first"], hour - grouped["hours"].last()
    table["recent"] = (
        frame[frame["hours"] > hour * 0.75].groupby(["stay", "sensor"])["value"].mean()
    )
    table = table.unstack().reindex(range(len(cohort.stays)))
    table["count"] = table["count"].fillna(0)
    return table.to_numpy()


def boosting(x, y, x_validation, y_validation):
    """With the number of trees chosen on validation."""
    model = HistGradientBoostingClassifier(
        learning_rate=0.03, max_iter=1500, max_leaf_nodes=15, min_samples_leaf=40, max_features=0.2,
        l2_regularization=10, max_bins=63, early_stopping=True, n_iter_no_change=60, random_state=0,
    )  # fmt: skip
    used = ~np.isnan(x).all(0)
    model.fit(x[:, used], y, X_val=x_validation[:, used], y_val=y_validation)
    return lambda features: model.predict_proba(features[:, used])[:, 1]


def logistic(x, y, x_validation, y_validation):
    """On clipped, standardised summaries, with the penalty chosen on validation."""
    scale = make_pipeline(
        SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler()
    ).fit(x)

    def prepared(features):
        return scale.transform(features).clip(-4, 4)

    models = [
        LogisticRegression(C=c, max_iter=2000).fit(prepared(x), y)
        for c in (0.001, 0.003, 0.01, 0.03, 0.1)
    ]
    best = min(
        models, key=lambda m: log_loss(y_validation, m.predict_proba(prepared(x_validation)))
    )
    return lambda features: best.predict_proba(prepared(features))[:, 1]
