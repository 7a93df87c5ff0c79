"""Mistakes in a site file: those that can be seen at once, and how the others are mended."""

import pandas as pd
import pytest
from support.messages import Live, adt, as_json, oru

from slan_runtime import SlanError
from slan_runtime.rules.site import Site

SENT = {"L1": 9.0, "L2": 140.0, "HR": 110}
RIGHT = Site(names={"L1": "Glucose", "L2": "Na"}, units={"Glucose": "mmol/L"})
WRONG = {
    "unit": Site(names=RIGHT.names, units={"Glucose": "mg/dL"}),
    "swapped": Site(names={"L1": "WBC", "L2": "Glucose"}),
    "unmapped": Site(),
}


@pytest.mark.parametrize(
    ("site", "words"),
    [
        (Site(units={"Creatinine": "umol"}), "use one of: mg/dL, umol/L"),
        (Site(categories={"ICUType": {"ITS1": "MIKU"}}), "category 'MIKU'; it takes: CCU"),
        (Site(names={"L1": "Glukose"}), "no input of the model"),
    ],
)
def test_a_misspelt_target_is_refused_before_any_row_needs_it(shipped, site, words):
    with pytest.raises(SlanError, match=words):
        shipped.score(pd.DataFrame({"time": [0], "HR": [80]}), site=site)


@pytest.mark.parametrize("status", ["final", "corrected"])
@pytest.mark.parametrize("mistake", WRONG)
def test_a_resend_under_the_mended_file_replaces_what_was_misread(
    shipped, tmp_path, mistake, status
):
    expected = shipped.admit(0, Age=71, Gender="M")
    expected = expected.update(1, {"Glucose (mmol/L)": 9, "Na": 140, "HR": 110}).risk
    risks = []
    for now, site in enumerate((WRONG[mistake], RIGHT), 2):
        live = Live(shipped, tmp_path / "ward.db", site)
        with live:
            live.send(adt("A01", "A", 0))
            live.send(as_json("A", 1, SENT, status), now)
            risks.append(live.issue().risks[0])
    assert risks[0] != pytest.approx(expected, abs=1e-4)
    assert risks[1] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("mistake", WRONG)
def test_so_does_a_table_that_is_scored_again(shipped, tmp_path, mistake):
    table = pd.DataFrame([SENT | {"patient": "A", "time": 1, "NIBP": "80/80"}])
    for site in (WRONG[mistake], RIGHT):
        with shipped.ward(tmp_path / "ward.db", site=site) as ward:
            risk = ward.score(table)["risk"].item()
    assert risk == pytest.approx(shipped.score(table, site=RIGHT)["risk"].item(), abs=1e-5)


def test_an_alert_that_rested_on_a_misread_value_clears_with_the_resend(shipped, tmp_path):
    values, alerts = {"HR": 70, "GCS": 15, "Temp": 37, "MAP": 85, "Na": 140, "K": 4, "L1": 110}, []
    for sensor in ("BUN", "Glucose"):
        live = Live(shipped, tmp_path / "ward.db", Site(names={"L1": sensor}))
        with live:
            live.send(adt("A01", "A", 0))
            live.send(as_json("A", 1, values | {"WBC": 8, "HCT": 40}))
            alerts.append(live.issue().alert)
    assert alerts[0] != alerts[1] == "none"


def test_a_wards_type_of_unit_goes_with_its_line(shipped, tmp_path):
    for categories, expected in (({"ICUType": {"ICU": "CSRU"}}, True), ({}, False)):
        live = Live(shipped, tmp_path / "ward.db", Site(categories=categories))
        with live:
            live.send(adt("A01", "A", 0))
            assert ((0, "ICUType") in live.readings()) == expected


def test_a_word_may_stand_for_a_number_with_its_unit(shipped):
    site, table = Site(categories={"FiO2": {"RA": "21%"}}), pd.DataFrame({"time": [0], "HR": 80})
    assert shipped.score(table.assign(FiO2="RA"), site=site).equals(
        shipped.score(table.assign(FiO2=0.21))
    )


def test_stays_follow_the_mended_wards_without_a_resend(shipped, tmp_path):
    live = Live(shipped, tmp_path / "ward.db", Site(wards=("IST1",)))
    with live:
        [(name, *_)] = live.send(adt("A01", "A", 0, ward="ITS1")).left_out
        live.send(oru("A", 1, {"HR": 130}))
        assert (name, live.stays()) == ("admission to ITS1", [])
    live = Live(shipped, tmp_path / "ward.db", Site(wards=("ITS1",)))
    with live:
        assert (live.ward.census.site_changed, live.stays()) == (True, [(0, None, "ITS1 4")])
