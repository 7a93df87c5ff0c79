"""Loading a model and updating a patient needs only numpy, onnxruntime and msgspec."""

import json
import subprocess
import sys

PROGRAM = """
import json, sys
import msgspec, numpy, onnxruntime
before = set(sys.modules)
import slan_runtime
patient = slan_runtime.load("physionet2012").admit("2026-03-25 14:00", Age=71, Gender="M")
patient.update("2026-03-25 15:00", {"HR": 112, "Temp (°F)": "101.3", "NIBP": "96/54"})
patient.update("2026-03-25 15:00", {"HR": 90}, status="corrected")
print(json.dumps(sorted({name.partition(".")[0] for name in set(sys.modules) - before})))
"""


def test_one_patients_update_imports_no_other_library():
    loaded = json.loads(subprocess.check_output([sys.executable, "-c", PROGRAM]))
    libraries = {name for name in loaded if not name.startswith("_")} - sys.stdlib_module_names
    assert libraries - {"msgspec", "numpy", "onnxruntime"} == {"slan_runtime"}
    assert "sqlite3" not in loaded
