"""The command line as users meet it, and invariant 5: nothing contacts the network."""

import functools
import hashlib
import http.server
import io
import json
import shutil
import subprocess
import sys
import threading

import pandas as pd
import pytest
from support import INPUTS, slan

from slan_runtime import SlanError
from slan_runtime.datasets import fetch
from slan_runtime.model import model_bytes
from slan_runtime.model_file import providers

# Runs the command where torch cannot be imported, and where opening a socket is fatal.
BEDSIDE_BOX = """
import os, sys
sys.modules.update(dict.fromkeys(["torch", "numba", "onnxscript"]))
sys.addaudithook(lambda event, _: event.startswith("socket.") and os._exit(99))
import importlib.util
importlib.util.find_spec = lambda name, package=None, find=importlib.util.find_spec: (
    None if sys.modules.get(name, 1) is None else find(name, package))
from slan_cli.main import run
run()
"""


def on_bedside_box(*arguments, **options):
    command = [sys.executable, "-c", BEDSIDE_BOX, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


def test_the_four_bare_commands_work_in_a_folder_with_one_patient(tmp_path, monkeypatch):
    shutil.copy(INPUTS / "clean.csv", tmp_path / "patient.csv")
    monkeypatch.chdir(tmp_path)
    for command in ("train", "export --out slan_step.onnx", "verify", "score patient.csv", "info"):
        outcome = slan(*command.split())
        assert outcome.code == 0, outcome.err
        assert "SIMULATED" in outcome.out + outcome.err
    assert all(
        row["simulated"] for row in json.loads(slan("score", "patient.csv", "--format", "json").out)
    )


def test_a_box_without_torch_or_network_verifies_scores_and_explains(model_file, model):
    verified = on_bedside_box("verify", model_file)
    assert verified.returncode == 0, verified.stderr
    assert "embedded" in verified.stdout
    text = (INPUTS / "clean.csv").read_text()
    scored = on_bedside_box(
        "score", "-", "--model", model_file, "--format", "csv", "--explain", input=text
    )
    risks = pd.read_csv(io.StringIO(scored.stdout))["risk"]
    assert risks.tolist() == pytest.approx(
        model.score(INPUTS / "clean.csv")["risk"].tolist(), abs=1e-6
    )
    assert "pip install '.[train]'" in on_bedside_box("train").stderr


def test_telemetry_is_off_before_onnxruntime_loads(monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "0")
    program = """
import os, sys
seen = []
sys.addaudithook(lambda event, args: event == "import" and args[0] == "onnxruntime"
                 and seen.append(os.environ["ORT_DISABLE_TELEMETRY"]))
import slan_runtime.model
print(seen)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "['1']"


def test_csv_and_json_carry_the_same_rows_with_the_users_own_times(model_file):
    command = "score", INPUTS / "daylight-saving.csv", "--model", model_file, "--format"
    rows = json.loads(slan(*command, "json").out)
    assert rows == pd.read_csv(
        io.StringIO(slan(*command, "csv").out), keep_default_na=False
    ).to_dict("records")
    assert (rows[-1]["time"], rows[-1]["hours"]) == ("2026-11-01T21:30:00Z", 19.5)


def test_last_gives_one_row_per_patient(model_file):
    lines = slan(
        "score", INPUTS / "two-patients.csv", "--model", model_file, "--last"
    ).out.splitlines()
    assert [line.split()[0] for line in lines] == ["patient", "A", "B"]


def test_an_identifier_stays_text_in_a_spreadsheet_and_on_a_terminal(model_file, tmp_path):
    (tmp_path / "p.csv").write_text("patient,time,HR\n=1+1,0,80\n\x1b[2J,0,80\n007,0,80\n")
    command = "score", tmp_path / "p.csv", "--model", model_file
    assert [
        line.split(",")[0] for line in slan(*command, "--format", "csv").out.split("\n")[1:4:2]
    ] == ["'=1+1", "007"]
    assert "\x1b" not in slan(*command).out


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("score p.csv", "no such model file"),
        ("export", "no finished run"),
        ("train --resume", "no unfinished run"),
        ("train p.csv", "no such file"),
        ("fetch mimic", "no data set"),
    ],
)
def test_a_mistake_gets_one_message_and_a_failing_exit(tmp_path, monkeypatch, command, words):
    monkeypatch.chdir(tmp_path)
    outcome = slan(*command.split())
    assert (outcome.code, outcome.out) == (1, "")
    assert words in outcome.err.splitlines()[-1]


def test_cuda_never_falls_back_and_auto_says_why_it_did(model_file, monkeypatch):
    """Here the provider is listed and the driver answers, but the session comes up on the CPU."""
    on_cpu = providers.new_session
    monkeypatch.setattr(providers, "_require_gpu", lambda: None)
    monkeypatch.setattr(providers.ort, "get_available_providers", lambda: [providers.CUDA])
    monkeypatch.setattr(providers.ort, "preload_dlls", lambda: print("libcudnn is missing"))
    monkeypatch.setattr(providers, "new_session", lambda content, on_cuda: on_cpu(content, False))
    command = "score", INPUTS / "clean.csv", "--model", model_file, "--device"
    refused = slan(*command, "cuda")
    automatic = slan(*command, "auto")
    assert (refused.code, refused.out) == (1, "")
    assert "libcudnn is missing" in refused.err
    assert "on cpu (the CUDA libraries did not load" in automatic.err
    assert "libcudnn" not in automatic.out


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    served = tmp_path / "served"
    served.mkdir()
    (served / "a.txt").write_bytes(b"outcomes")
    monkeypatch.setitem(
        fetch.DATA_SETS["physionet2012"],
        "sha256",
        {"a.txt": hashlib.sha256(b"outcomes").hexdigest()},
    )
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield served, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_fetch_downloads_once(mirror, tmp_path):
    served, url = mirror
    for _ in range(2):
        assert slan("fetch", "physionet2012", "--out", tmp_path / "data", "--mirror", url).code == 0
        assert (tmp_path / "data" / "a.txt").read_bytes() == b"outcomes"
        (served / "a.txt").unlink(missing_ok=True)
    with pytest.raises(SlanError, match="could not be downloaded"):
        fetch.fetch("physionet2012", tmp_path / "elsewhere", url)


def test_fetch_keeps_no_file_with_a_wrong_checksum(mirror, tmp_path):
    served, url = mirror
    (served / "a.txt").write_bytes(b"tampered")
    with pytest.raises(SlanError, match="SHA256"):
        fetch.fetch("physionet2012", tmp_path / "data", url)
    assert not list((tmp_path / "data").iterdir())


def test_the_shipped_model_is_small_credited_and_never_a_silent_substitute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert len(model_bytes("physionet2012")) <= 5_000_000
    described = slan("info", "physionet2012").out
    assert "Silva" in described
    assert "early deaths" in described
    assert slan("verify", "physionet2012").code == 0
    assert slan("score", INPUTS / "clean.csv").code == 1
