"""Many cells at once give what each gives alone."""

import datetime as dt
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slan_runtime import SlanError
from slan_runtime.readers.tables import bulk, column_parsing
from slan_runtime.readers.tables.sheets import Sheet
from slan_runtime.rules.site import Site

SITES = st.builds(
    Site,
    timezone=st.sampled_from([None, "Europe/Berlin"]),
    time_unit=st.sampled_from([None, "seconds", "days"]),
    decimal=st.sampled_from([None, ".", ","]),
)
NUMBERS = st.from_regex(r"-?[0-9]{1,5}(\.[0-9]{1,4})?", fullmatch=True)
ODD = st.sampled_from(
    ["", "", "None", "<5", "1e3", "1,5", "2026-03-29 02:30", "202603251400", "9999-12-31 23:59"]
)
MOMENTS = st.datetimes(dt.datetime(1950, 1, 1), dt.datetime(2200, 1, 1))
FORMS = st.sampled_from(["%F %R", "%FT%T.%f", "%FT%T.%f499Z", "%F %T-00:30", "%F", "%d.%m.%Y %R"])
WRITTEN = st.tuples(st.lists(MOMENTS, min_size=1), FORMS).map(
    lambda drawn: [moment.strftime(drawn[1]) for moment in drawn[0]]
)
TEXTS = st.tuples(WRITTEN | st.lists(NUMBERS, min_size=1), st.lists(ODD, max_size=1)).map(
    lambda drawn: pd.Series(drawn[0] + drawn[1], dtype="str").astype("category")
)
TYPED = st.lists(MOMENTS, min_size=1).map(lambda moments: pd.Series([*moments, None]))
ZONED = TYPED.map(lambda column: column.dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"))
FLOATS = st.lists(st.floats(-3e4, 3e4), min_size=1).map(pd.Series)


def both_ways(read, column, site):
    sheet = Sheet.of(pd.DataFrame({"time": column, "other": 1}), "table", site)
    results = []
    for fewest in (1, 10**9):
        with mock.patch.object(bulk, "FEWEST", fewest):
            try:
                results.append(read(sheet))
            except SlanError as error:
                results.append(str(error))
    return results


@settings(max_examples=300)
@given(TEXTS | TYPED | ZONED | FLOATS, SITES)
def test_times(column, site):
    np.testing.assert_equal(
        *both_ways(lambda sheet: column_parsing.times(sheet, "time"), column, site)
    )


@given(st.lists(NUMBERS | ODD, min_size=1), SITES)
def test_values(texts, site):
    def read(sheet):
        return [np.asarray(part) for part in column_parsing.values(sheet, "time")]

    np.testing.assert_equal(*both_ways(read, pd.Series(texts, dtype="category"), site))


@pytest.mark.parametrize("form", ["%F %T", "%FT%T.%f000Z", "%j.%H%M"])
def test_an_ordinary_column_takes_the_quick_way(form):
    moments = pd.date_range("2026-01-01", periods=bulk.FEWEST, freq="min").strftime(form)
    with mock.patch.object(column_parsing, "parse_time", None):
        time, _ = column_parsing.times(
            Sheet.of(pd.DataFrame({"time": moments}), "table", Site()), "time"
        )
    assert (np.diff(time) > 0).all()
