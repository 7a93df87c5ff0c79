"""An exported model on labelled data."""

from collections import Counter
from typing import Any

from ..errors import SlanError
from ..inference.batches import run_steps
from ..inference.model import Model
from ..readers.records import Records
from ..timeline.account import Account
from ..timeline.splits import Split, split_digest
from .metrics import has_both_classes, ranking


def evaluate(model: Model, records: Records, account: Account, *, test_only: bool) -> dict[str, Any]:
    """Figures at the end of the model's window, among the stays still at risk."""
    card, table = model.card, records.require_labels()
    split = records.split(card.cohort.split_seed)
    same_split = split_digest(records.labelled_patients(), split) == card.cohort.split_digest
    if test_only and table.split is None and not same_split:
        raise SlanError(
            f"{table.sheet.name}: these are not the labels that the model was trained with, so its "
            "test split is unknown here; add a split column, or use --split all on new patients."
        )
    if same_split and not test_only:
        account.notes.append("These figures include the model's training patients; use --split test.")
    cohort = records.cohort(model.schema, account)
    cohort.steps(model.resolution, account)
    labels = table.attach(cohort, split, account)
    labels = labels[labels.split == Split.TEST] if test_only else labels
    excluded: Counter[str] = Counter()
    examples = card.task.examples(cohort, labels, [card.task.window], excluded)
    if not has_both_classes(examples.value):
        raise SlanError(
            f"{table.sheet.name}: {len(examples)} stays are at risk at hour {card.task.window:g}, "
            "and they do not have both outcomes; evaluate on more stays."
        )
    snapshots = cohort.snapshots(examples, model.resolution)
    risk = run_steps(model.session, snapshots.steps)[snapshots.step, 0]
    return {
        "stays": len(set(examples.stay)),
        "prevalence": float(examples.value.mean()),
        "mean_risk": float(risk.mean()),
        **ranking(examples.value, risk),
        "excluded": dict(excluded),
        "simulated": card.provenance.simulated,
    }
