"""`slan verify`: check a model file against its digest, its embedded stay and its run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from slan_runtime import SlanError

from . import options
from .console import has_extra, note, open_model, print_table, require_extra

if TYPE_CHECKING:
    from slan_runtime.model_file.session import Session

_BATCH = 1024
_DIGEST_CHARACTERS = len("sha256:") + 12


def verify(
    model: options.ModelArgument = options.MODEL,
    run: Annotated[
        Path | None,
        typer.Option(help="The run to compare with. [default: the file's own, if under runs/]"),
    ] = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(help="Measurements whose stays to replay too. It needs torch and the run."),
    ] = None,
    stays: options.Stays = None,
    site: options.Site = None,
    sample: Annotated[int, typer.Option(min=1, help="The most stays of --data to replay.")] = 200,
    device: options.Device = "auto",
) -> None:
    """Prove that a model file is intact and computes what was trained."""
    from slan_runtime.ingest_report import IngestReport
    from slan_runtime.model_file.inspection import step_latency
    from slan_runtime.model_file.session import TOLERANCE
    from slan_runtime.records.reader import Reader

    loaded = open_model(model, device)
    results = {"the stay embedded in the file": loaded.session.self_check()}
    source = None
    if run or data or has_extra("train"):
        require_extra("train")
        from slan_export import verify as proof
        from slan_train.runs import Run

        source = Run(run) if run else proof.source_run(loaded)
    if source:
        note(f"Comparing with the float64 torch cell of {source.folder}.")
        report = IngestReport()
        given = None
        if data:
            records = Reader(loaded.schema, report, site).records(data, stays=stays, labelled=False)
            cohort = records.cohort(loaded.schema, report)
            given = proof.sample_stays(loaded, cohort, sample, report)
            note(*report.lines())
        results |= proof.verify(loaded, source, given)
    elif data:
        raise SlanError(
            f"The run of {model} is not under runs/, and --data needs it; name it with --run."
        )
    else:
        note("Without torch and the run folder, only the digest and the embedded stay are checked.")

    rows = [("digest", loaded.session.digest[:_DIGEST_CHARACTERS], "ok")]
    for check, difference in results.items():
        rows.append((check, f"{difference:.1e}", "ok" if difference <= TOLERANCE else "FAILED"))
    print_table(("check", "largest difference", "result"), rows)
    latency = step_latency(loaded.session)
    device_name, _, _ = loaded.device.partition(" ")
    print(
        f"One patient's step on {device_name}: median {latency.median * 1e6:.0f} µs, "
        f"99th percentile {latency.percentile_99 * 1e6:.0f} µs."
    )
    if loaded.device == "cuda":
        _inspect_cuda(loaded.session)
    if not all(difference <= TOLERANCE for difference in results.values()):
        raise SlanError(
            f"{model} differs from the run by more than {TOLERANCE:.0e}. Do "
            "not use it; export it again."
        )


def _inspect_cuda(session: Session) -> None:
    """Check that every operator runs on the GPU, and time a batch whose state stays there."""
    from slan_runtime.model_file.inspection import nodes_on_cpu
    from slan_runtime.model_file.io_binding import fastest_binding

    if operators := nodes_on_cpu(session):
        raise SlanError(
            f"These operators fell to the CPU: {', '.join(operators)}. Upgrade "
            "onnxruntime, or use --device cpu."
        )
    print("Every operator runs on CUDA.")
    batch = fastest_binding(session, _BATCH)
    if not batch:
        raise SlanError(
            "A batch with its state on the GPU fails the embedded stay here; scoring "
            "would copy states instead."
        )
    way = "as a captured graph" if batch.captured else "without graph capture"
    rate = _BATCH / batch.self_check().seconds_per_step
    print(f"A batch of {_BATCH:,}, {way}: {rate:,.0f} patient-steps a second.")
