"""Opening an onnxruntime session on the device that was asked for, and on no other."""

import contextlib
import ctypes
import io
import os
import sys
from pathlib import Path

from ..errors import SlanError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read once, as onnxruntime is imported

import onnxruntime as ort

ort.disable_telemetry_events()  # for a program that had imported it already

CUDA = "CUDAExecutionProvider"
DEVICES = ("auto", "cpu", "cuda")


def open_session(content: bytes, device: str) -> tuple[ort.InferenceSession, str]:
    """Open a session, and say where it runs: "cuda", "cpu", or "cpu (why not CUDA)"."""
    if device not in DEVICES:
        raise SlanError(f"There is no device {device!r}; choose from: {', '.join(DEVICES)}.")
    why = ""
    if device != "cpu":
        try:
            return _on_cuda(content), "cuda"
        except SlanError as error:
            if device == "cuda":
                raise SlanError(
                    f"CUDA cannot be used: {error}. Fix that, or use --device cpu."
                ) from None
            why = f" ({error})"
    return new_session(content, on_cuda=False), "cpu" + why


def _on_cuda(content: bytes) -> ort.InferenceSession:
    if CUDA not in ort.get_available_providers():
        raise SlanError("this build of onnxruntime has no CUDA provider")
    _require_gpu()
    with contextlib.redirect_stdout(io.StringIO()) as complaints:
        ort.preload_dlls()
        try:
            session = new_session(content, on_cuda=True)
        except Exception as error:  # onnxruntime's errors share no narrower base
            raise SlanError(f"the CUDA provider failed to start: {error}") from error
    # A provider that fails to load leaves a working CPU session and raises nothing.
    if CUDA not in session.get_providers():
        detail = complaints.getvalue().strip().partition("\n")[0]
        raise SlanError(
            f"the CUDA libraries did not load; install the `cuda` extra. {detail}".strip(". ")
        )
    return session


def _require_gpu() -> None:
    """Ask the driver first, which is quick and quiet where there is no GPU."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        raise SlanError("no NVIDIA driver") from None
    if code := driver.cuInit(0):
        raise SlanError(f"the NVIDIA driver finds no usable GPU, error {code}")


def new_session(
    content: bytes, on_cuda: bool, *, capture: bool = False, profile: Path | None = None
) -> ort.InferenceSession:
    """Create an onnxruntime session with one thread and no fallback to another provider.

    `capture` turns on CUDA graph capture, and `profile` is the prefix of a profile to write.
    """
    options = ort.SessionOptions()
    # A step is too small to split, so callers run batches side by side. With no pool, none spins.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 3
    if profile:
        options.enable_profiling = True
        options.profile_file_prefix = str(profile)

    # TF32 would cost about 1e-3 a step.
    cuda = CUDA, {"use_tf32": 0, "enable_cuda_graph": int(capture)}
    return ort.InferenceSession(
        content,
        options,
        providers=[cuda if on_cuda else "CPUExecutionProvider"],
        enable_fallback=False,
    )
