"""A pytest plugin that makes the training libraries fail to import, as on a bedside box."""

import sys

ABSENT = {"numba", "onnxscript", "slan_train", "torch", "triton"}


class Absent:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name in ABSENT:
            raise ModuleNotFoundError(f"{name} is not installed for the runtime's tests", name=name)


assert ABSENT.isdisjoint(sys.modules)
sys.meta_path.insert(0, Absent)
