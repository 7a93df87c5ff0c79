"""scikit-learn's models on the summaries. Each has its main setting chosen on validation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC

from slan_runtime.evaluation.logistic import logit
from slan_runtime.evaluation.metrics import has_both_classes, ranking
from slan_runtime.timeline.snapshots import Snapshots, latest_step
from slan_runtime.timeline.steps import Steps

from ..data.dataset import Dataset, HeldOut
from .summaries import summaries

Scorer = Callable[[np.ndarray], np.ndarray]
"""From features to something like a logit."""

_SVM_EXAMPLES, _FOREST_EXAMPLES = 10_000, 30_000
"""Beyond these, a random sample is used: a kernel's cost grows with the square."""


class Part(NamedTuple):
    x: np.ndarray
    y: np.ndarray


def fit_classical(
    name: str, dataset: Dataset, steps: Steps, seed: int
) -> Callable[[HeldOut], np.ndarray]:
    """Fit each output against the rest on the training `steps`. The result gives [n, outputs]."""
    step, sensors = latest_step(steps, dataset.examples), len(dataset.schema.series)
    x = summaries(Snapshots(steps, step[step >= 0]), sensors)
    used = np.fmin.reduce(x) < np.fmax.reduce(x)
    x, held = x[:, used], summaries(dataset.validation.snapshots, sensors)[:, used]
    scorers = [
        CLASSICAL[name](Part(x, y), Part(held, answers), seed) if has_both_classes(y) else _nothing
        for y, answers in zip(
            dataset.examples.value[step >= 0].T, dataset.validation.examples.value.T, strict=True
        )
    ]

    def logits(part: HeldOut) -> np.ndarray:
        features = summaries(part.snapshots, sensors)[:, used]
        return np.column_stack([score(features) for score in scorers])

    return logits


def _logistic(train: Part, validation: Part, seed: int) -> Scorer:
    models = [LogisticRegression(C=c, max_iter=2000) for c in (0.001, 0.003, 0.01, 0.03, 0.1)]
    return _best(models, train, validation)


def _svm(train: Part, validation: Part, seed: int) -> Scorer:
    sample = np.random.default_rng(seed).permutation(len(train.y))[:_SVM_EXAMPLES]
    models = [SVC(C=c, class_weight="balanced", cache_size=1000) for c in (0.3, 1)]
    return _best(models, Part(train.x[sample], train.y[sample]), validation)


def _forest(train: Part, validation: Part, seed: int) -> Scorer:
    model = RandomForestClassifier(
        300,
        criterion="entropy",
        min_samples_leaf=5,
        max_samples=min(len(train.y), _FOREST_EXAMPLES),
        n_jobs=-1,
        random_state=seed,
    ).fit(*train)
    return lambda x: logit(model.predict_proba(x)[:, 1].clip(1e-3, 1 - 1e-3))


def _boosting(train: Part, validation: Part, seed: int) -> Scorer:
    model = HistGradientBoostingClassifier(
        learning_rate=0.03,
        max_iter=1500,
        max_leaf_nodes=15,
        min_samples_leaf=max(len(train.y) // 200, 10),
        max_features=0.2,
        l2_regularization=10,
        max_bins=63,
        early_stopping=True,
        n_iter_no_change=60,
        random_state=seed,
    )
    return model.fit(*train, X_val=validation.x, y_val=validation.y).decision_function


CLASSICAL = {
    "logistic-regression": _logistic,
    "svm": _svm,
    "random-forest": _forest,
    "gradient-boosting": _boosting,
}


def _best(models: list[Any], train: Part, validation: Part) -> Scorer:
    """By validation AUROC, on filled, standardised and clipped features."""
    prepare = make_pipeline(
        SimpleImputer(add_indicator=True),
        StandardScaler(),
        FunctionTransformer(lambda x: x.clip(-4, 4)),
    )
    x, held = prepare.fit_transform(train.x), prepare.transform(validation.x)

    def merit(model: Any) -> float:
        scores = model.fit(x, train.y).decision_function(held)
        return ranking(validation.y, scores)["auroc"] if has_both_classes(validation.y) else 0

    best = max(models, key=merit)
    return lambda features: best.decision_function(prepare.transform(features))


def _nothing(x: np.ndarray) -> np.ndarray:
    return np.zeros(len(x))
