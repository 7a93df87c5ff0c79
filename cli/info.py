from typing import Annotated, Literal

import typer

from . import options
from .console import SIMULATED, print_table, printable


def info(
    model: options.ModelArgument = options.MODEL,
    output: Annotated[Literal["table", "json"], typer.Option("--format")] = "table",
) -> None:
    """Describe a model file."""
    import msgspec

    import slan_runtime

    loaded = slan_runtime.load(model, "cpu")
    card, origin = loaded.card, loaded.card.provenance
    if output == "json":
        described = msgspec.to_builtins(card) | {"digest": loaded.session.digest}
        print(msgspec.json.format(msgspec.json.encode(described)).decode())
        return
    lines = [
        *([SIMULATED] if origin.simulated else []),
        f"Predicts: {card.task.describe()}.",
        f"Steps: {f'{card.resolution * 60:g} minutes' if card.resolution else 'at exact times'}.",
        f"Trained: {origin.created}, slan {origin.version}, {origin.architecture}, recipe {origin.recipe}, seed {origin.seed}.",
        *([f"Data: {origin.credit}."] if origin.credit else []),
        *card.cohort.lines(),
        *(f"{s.capitalize()}: AUROC {f['auroc']:.4f}, AUPRC {f['auprc']:.4f}." for s, f in card.metrics.items()),
        f"Digest: {loaded.session.digest}",
    ]
    print(*map(printable, lines), "", sep="\n")
    print_table(
        ("input", "kind", "unit", "valid values", "also called"),
        ((s.name, "static" if s.static else "series", s.unit, s.valid_values(), ", ".join(s.aliases)) for s in card.sensors),
    )
