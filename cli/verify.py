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
        report, given = IngestReport(), None
        if data:
            records = Reader(loaded.schema, report, site).records(data, stays=stays, labelled=False)
            given = proof.sample_stays(
                loaded, records.cohort(loaded.schema, report), sample, report
            )
            note(*report.lines())
        results |= proof.verify(loaded, source, given)
    elif data:
        raise SlanError(
            f"The run of {model} is not under runs/, and --data needs it; name it with --run."
        )
    else:
        note("Without torch and the run folder, only the digest and the embedded stay are checked.")

    rows = [("digest", loaded.session.digest[:19], "ok")]
    rows += [
        (check, f"{d:.1e}", "ok" if d <= TOLERANCE else "FAILED") for check, d in results.items()
    ]
    print_table(("check", "largest difference", "result"), rows)
    median, slowest = step_latency(loaded.session)
    print(
        f"One patient's step on {loaded.device.partition(' ')[0]}: median {median * 1e6:.0f} µs, "
        f"99th percentile {slowest * 1e6:.0f} µs."
    )
    if loaded.device == "cuda":
        _inspect_cuda(loaded.session)
    if not all(difference <= TOLERANCE for difference in results.values()):
        raise SlanError(
            f"{model} differs from the run by more than {TOLERANCE:.0e}. Do "
            "not use it; export it again."
        )


def _inspect_cuda(session: Session) -> None:
    from slan_runtime.model_file.inspection import nodes_on_cpu
    from slan_runtime.model_file.io_binding import fastest_binding

    if strays := nodes_on_cpu(session):
        raise SlanError(
            f"These operators fell to the CPU: {', '.join(strays)}. Upgrade "
            "onnxruntime, or use --device cpu."
        )
    print("Every operator runs on CUDA.")
    if not (batch := fastest_binding(session, _BATCH)):
        raise SlanError(
            "A batch with its state on the GPU fails the embedded stay here; scoring "
            "would copy states instead."
        )
    way = "as a captured graph" if batch.captured else "without graph capture"
    print(f"A batch of {_BATCH:,}, {way}: {_BATCH / batch.trial()[1]:,.0f} patient-steps a second.")
