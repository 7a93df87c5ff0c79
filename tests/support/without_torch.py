"""A pytest plugin that makes the training libraries fail to import, as on a bedside box."""

import sys

sys.modules.update(dict.fromkeys(["numba", "onnxscript", "slan_train", "torch", "triton"]))
