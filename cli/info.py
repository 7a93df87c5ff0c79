"""The command `slan info`."""

from slan_runtime.reports.text import printable

from . import options
from .console import SIMULATED, print_table


def info(
    model: options.ModelArgument = options.MODEL, output: options.TableOrJson = "table"
) -> None:
    """Describe a model file."""
    import msgspec

    import slan_runtime
    from slan_runtime.model_file.card import describe_steps

    loaded = slan_runtime.load(model, "cpu")
    card = loaded.card
    origin = card.provenance
    if output == "json":
        described = msgspec.to_builtins(card) | {"digest": loaded.session.digest}
        print(msgspec.json.format(msgspec.json.encode(described)).decode())
        return
    lines = [
        *([SIMULATED] if origin.simulated else []),
        f"Predicts: {card.task.describe()}.",
        describe_steps(card.resolution),
        f"A meaningful risk needs {card.fewest_sensors} different sensors.",
        f"Trained: {origin.created}, slan {origin.version}, {origin.architecture}, recipe "
        f"{origin.recipe}, seed {origin.seed}, {origin.members} member(s).",
        *([f"Data: {origin.credit}."] if origin.credit else []),
        *card.cohort.lines(),
        *card.result_lines(),
        *card.limits,
        f"Digest: {loaded.session.digest}",
    ]
    print(*map(printable, lines), "", sep="\n")
    print_table(
        ("input", "kind", "unit", "valid values", "normal", "worse", "also called"),
        (
            (
                sensor.name,
                "static" if sensor.static else "series",
                sensor.unit,
                sensor.valid_values(),
                sensor.show_normal(),
                sensor.worse or "",
                ", ".join(sensor.aliases),
            )
            for sensor in card.sensors
        ),
    )
