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

from slan_runtime.clock import milliseconds
from slan_runtime.evaluation.metrics import ranking
from slan_runtime.outcomes.labels import Examples
from slan_runtime.outcomes.logistic import logit
from slan_runtime.outcomes.measures import has_both_classes
from slan_runtime.timeline.snapshots import Snapshots, latest_step
from slan_runtime.timeline.steps import Steps

from ..data.dataset import Dataset
from ..data.held_out import HeldOut
from ..data.late_results import draw_per_stay
from .summaries import summaries

Scorer = Callable[[np.ndarray], np.ndarray]
"""From features to something like a logit."""

_SVM_EXAMPLES = 10_000
"""Beyond this, a random sample is used: a kernel's cost grows with the square."""
_FOREST_EXAMPLES = 30_000
"""The most examples that one tree is grown on."""


class Part(NamedTuple):
    """Examples as scikit-learn takes them: features, and the outcome."""

    x: np.ndarray
    y: np.ndarray


def fit_classical(
    name: str, dataset: Dataset, steps: Steps, seed: int
) -> Callable[[HeldOut], np.ndarray]:
    """Fit a model of `CLASSICAL` for each output against the rest, on the training `steps`.

    The result is a function that gives a held-out split's [examples, outputs] logits.
    """
    sensors = len(dataset.schema.series)
    training = _training_examples(dataset, steps, seed)
    varies = np.fmin.reduce(training.x) < np.fmax.reduce(training.x)

    def features(snapshots: Snapshots) -> np.ndarray:
        return summaries(snapshots, sensors)[:, varies]

    # A rolling outcome may have a fork at every hour, too many to hold at once.
    validation = dataset.validation_sample if dataset.rolling else dataset.validation
    x = training.x[:, varies]
    validation_x = features(validation.snapshots)
    scorers = [
        CLASSICAL[name](Part(x, y), Part(validation_x, validation_y), seed)
        if has_both_classes(y)
        else _constant
        for y, validation_y in zip(training.y.T, validation.examples.value.T, strict=True)
    ]

    def predict(snapshots: Snapshots) -> np.ndarray:
        x = features(snapshots)
        return np.column_stack([score(x) for score in scorers])

    return lambda held_out: held_out.logits(predict)


def _training_examples(dataset: Dataset, steps: Steps, seed: int) -> Part:
    """Summarise each example as it was known then. Those that awaited a result are sampled."""
    examples = dataset.examples
    if late := dataset.late:
        drawn = draw_per_stay(examples.stay, late.awaited, np.random.default_rng(seed))
        cuts = examples[drawn.example]
        copies = late.cohort.cut_at(cuts).steps(milliseconds(dataset.resolution))
        in_copies = cuts.replace(stay=len(steps) + np.arange(len(cuts)))
        examples = Examples.concatenate([examples[~late.awaited], in_copies])
        steps = Steps.concatenate([steps, copies])
    step = latest_step(steps, examples)
    x = summaries(Snapshots(steps, step[step >= 0]), len(dataset.schema.series))
    return Part(x, examples.value[step >= 0])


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
    """Fit each model on filled, standardised and clipped features, and keep the best one."""
    prepare = make_pipeline(
        SimpleImputer(add_indicator=True),
        StandardScaler(),
        FunctionTransformer(lambda x: x.clip(-4, 4)),
    )
    x = prepare.fit_transform(train.x)
    validation_x = prepare.transform(validation.x)

    def validation_auroc(model: Any) -> float:
        scores = model.fit(x, train.y).decision_function(validation_x)
        return ranking(validation.y, scores)["auroc"] if has_both_classes(validation.y) else 0

    best = max(models, key=validation_auroc)
    return lambda features: best.decision_function(prepare.transform(features))


def _constant(x: np.ndarray) -> np.ndarray:
    return np.zeros(len(x))
