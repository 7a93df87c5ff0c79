"""Random readings of one patient, for property tests."""

import pandas as pd
from hypothesis import strategies as st

COLUMNS = ["time", "sensor", "value", "status", "available"]
ANCHOR = (0.0, "Temp", 37.0, "final", 0.0)


VALUES = {
    "HR": [0.0, 20.0, 64.1, 110.0, 170.0, -3.0],
    "MAP": [15.0, 64.1, 110.0],
    "Urine": [20.0, 64.1, -3.0],
    "BUN": [20.0, 110.0, "12 furlongs"],
    "Age": [20.0, 64.1],
    "Creatinine": [1.0, 20.0, 64.1, 110.0],
    "Lactate": [1.0, 15.0],
    "GCS": [3.0, 15.0],
}
"""Critical, impossible and doubtful values among them."""


@st.composite
def reading(draw):
    """Many fall in the minutes around an hour's end, where a step borrows from the one before."""
    time = draw(
        st.sampled_from([0, 0.25, 0.5, 1, 1.75, 2, 9])
        | st.integers(0, 240).map(lambda n: n / 4)
        | st.integers(-16, 16).map(lambda n: 2 + n / 80)
    )
    sensor = draw(st.sampled_from([*VALUES, "HR", "HR", "MAP"]))
    value = draw(st.sampled_from(VALUES[sensor]))
    status = draw(st.sampled_from(["final"] * 6 + ["corrected", "withdrawn", "preliminary"]))
    return time, sensor, value, status, time + draw(st.sampled_from([0, 0, 0, 0.5, 3]))


def at_once(rows):
    return [(*row[:-1], row[0]) for row in rows]


readings = st.lists(reading(), max_size=60) | st.lists(reading(), min_size=15).map(at_once)


def table(rows, patient="A"):
    return pd.DataFrame([ANCHOR, *rows], columns=COLUMNS).assign(patient=patient)
