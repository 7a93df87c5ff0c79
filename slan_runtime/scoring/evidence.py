"""What an explanation needs of some stays, from either engine."""

from __future__ import annotations

from typing import NamedTuple

from ..timeline.cohort import Cohort
from ..timeline.measurements import Measurements
from ..timeline.steps import Steps, build_steps


class Evidence(NamedTuple):
    """The stays as they are known now."""

    steps: Steps
    readings: Measurements
    """Those that the model was given, or at least each input's last of each step."""

    @classmethod
    def of_cohort(cls, cohort: Cohort, resolution: int) -> Evidence:
        """From the batch engine's stays."""
        readings = cohort.readings(resolution)
        return cls(build_steps(readings, len(cohort.stays), cohort.schema, resolution), readings)
