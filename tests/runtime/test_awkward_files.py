"""Files as people, spreadsheets and hospital systems save them."""

import gzip
import io
import re
import zipfile

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import INPUTS, ROOT, read, slan
from support.cohorts import write_cohort_with_glucose_in_mmol

from slan_runtime import SlanError, limits
from slan_runtime.parsing.numbers import number
from slan_runtime.readers.files import File
from slan_runtime.rules.site import Site

CASES = pd.read_csv(INPUTS / "cases.tsv", sep="\t", comment="#")
CLEAN = (INPUTS / "clean.csv").read_text()


def values(text, **site):
    """{(hours, input): value} of one patient's text, in which | stands for a line break."""
    content = text if isinstance(text, bytes) else text.replace("|", "\n").encode()
    return {
        key[1:]: value for key, value in read(File("p.csv", content), site=Site(**site))[0].items()
    }


@pytest.mark.parametrize(("file", "result"), CASES[["file", "result"]].to_numpy().tolist())
def test_each_case_gives_the_clean_risk_or_names_its_cause(model, model_file, file, result):
    outcome = slan("score", INPUTS / file, "--model", model_file, "--last", "--format", "csv")
    if outcome.code:
        assert "refuse:" in result, outcome.err
        assert re.search(result.partition(":")[2], outcome.err.splitlines()[-1])
        assert not outcome.out or pd.read_csv(io.StringIO(outcome.out))["risk"].isna().all()
    elif "in doubt" in outcome.out:
        assert "refuse:" in result
        assert re.search(result.partition(":")[2], outcome.err)
    else:
        assert result.startswith("same")
        clean = model.score(INPUTS / "clean.csv", last=True)["risk"][0]
        assert pd.read_csv(io.StringIO(outcome.out))["risk"][0] == pytest.approx(clean, abs=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "time\tsensor\tvalue|0\tHR\t96|2.5\tTemp\t37.5",
        "sep=;|Time;Sensor;Value|0;HR;96|2,5;Temp;37,5",
        'time,sensor,value|"0","HR","96"|"2,5","Temp","37,5"',
        'time, sensor, value|0, "HR", 96|2.5, "Temp", 37.5',
        "Ward 7 export|Printed,2026-01-01||time,sensor,value|0,HR,96|  "
        "|,|time,sensor,value|2.5,Temp,37.5,,",
        "time,HR,Temp,|0,96|2.5,,37.5,",
        'time,HR,Temp,Note|0,96,,"calm,|asleep"|2.5,NULL,37.5,',
        "TIME,Parameter,Result|0,heart-rate,96|2.5,BODY_TEMPERATURE,37.5",
        "time (min),pulse,temp_f|0,96,|150,-,99.5",
        "seconds,HR,Temp [Cel]|0,96,|9000,n/a,37.5",
        "time,sensor,value|0 min,HR,96 bpm|2h30min,Temp,99.5 °F",
        "time,sensor,value|PT0H,HR,96|0 days 02:30:00,Temp,37.5 H",
        "time,sensor,value|00:00,HR,96|02:30,Temp,37.5",
        "Date,Time,HR,Temp|2026-03-25,23:00,96,|2026-03-26,01:30,,37.5",
        "time,HR,Temp|3/12/2026 11:00 PM,96,|3/13/2026 1:30 AM,,37.5",
        "time,HR,Temp|03.04.2026 23:00,96,|04.04.2026 01:30,,37.5",
        "time,HR,Temp|03-Apr-2026 23:00,96,|04-Apr-2026 01:30,,37.5",
        "time,HR,Temp|2026/04/03 23:00,96,|2026/4/4 1:30,,37.5",
        "time,HR,Temp|2026-04-03T23:00Z,96,|2026-04-04 01:00:00-00:30,,37.5",
        "time (s),HR,Temp|1775000000,96,|1775009000,,37.5",
        "Date,Time,HR,Temp|2026-03-25,2300,96,|2026-03-26,1899-12-30 01:30:00,,37.5",
        "time,HR,Temp|----,--,----|2026-03-25 24:00,96,|202603260230,,37.5",
        "time,sensor,value,obs_status|0,HR,69,preliminary|0,HR,96,final|2.5,Temp,37.5,prelim",
        "time,code,name,value|0,8867-4,Puls,96|2.5,8310-5,HR,37.5",
        "time,sensor,value,valuenum|0,HR,___,96|2.5,Temp,>37.5,",
        "time,sensor,value,error|0,HR,69,1|0,HR,96,0|0,HR,69,0|2.5,Temp,37.5,",
        "time,sensor,value,status|0,HR,96,F|2.5,Temp,39,Preliminary|2.5,Temp,37.5,Amended|1,K,9,CANCELLED",
    ],
)
def test_ordinary_forms_read_alike(text):
    assert values(text) == {(0, "HR"): 96, (2.5, "Temp"): 37.5}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("time;Urine;Temp|1;1.200 mL;37,5", {(1, "Urine"): 1200, (1, "Temp"): 37.5}),
        ("time;Urine;Temp|1;1.200;37,5", {(1, "Urine"): 1200, (1, "Temp"): 37.5}),
        ('time,Urine,Temp|1,"1,200",37.5', {(1, "Urine"): 1200, (1, "Temp"): 37.5}),
        ("time,Urine,pH|1,1 200,7.310", {(1, "Urine"): 1200, (1, "pH"): 7.31}),
        (
            "time,TnT,FiO2,HCT|1,less than 0.01,40%,0.3",
            {(1, "TroponinT"): 0.01, (1, "FiO2"): 0.4, (1, "HCT"): 30},
        ),
        ("time,sensor,value,unit|1,Mg,2,mEq/L|1,WBC,9,×10⁹/L", {(1, "Mg"): 2.4305, (1, "WBC"): 9}),
        ("time,ABP|1,118 / 64 (82)", {(1, "SysABP"): 118, (1, "DiasABP"): 64, (1, "MAP"): 82}),
        (
            "time,sensor,value|,Sex,Female|1,BP,118/64",
            {(0, "Gender"): 0, (1, "NISysABP"): 118, (1, "NIDiasABP"): 64},
        ),
    ],
)
def test_marks_bounds_units_and_pairs(text, expected):
    assert values(text) == expected


@pytest.mark.parametrize(
    ("text", "words", "site", "expected"),
    [
        (
            "time,HR|03/04/26 14:00,80|04/04/26 14:00,81",
            "date_order",
            {"date_order": "day-first"},
            {(0, "HR"): 80, (24, "HR"): 81},
        ),
        ("time,HR|90000,80", "time_unit", {"time_unit": "seconds"}, {(25, "HR"): 80}),
        (
            "time,HR|2026-11-01 00:00,80|2026-11-01T07:00Z,81",
            "mix dates",
            {"timezone": "America/New_York"},
            {(0, "HR"): 80, (3, "HR"): 81},
        ),
        (
            "time,HR,Lacate|1,80,2",
            r"Lactate.*\[names\]",
            {"names": {"Lacate": "Lactate"}},
            {(1, "HR"): 80, (1, "Lactate"): 2},
        ),
        ("time,HR,Urea|1,80,2", "ignore", {"ignore": ("urea",)}, {(1, "HR"): 80}),
        (
            "time,itemid,label,value|1,1,pH,7.3|1,2,pH,6.5",
            "several codes",
            {"names": {"1": "pH"}},
            {(1, "pH"): 7.3},
        ),
        (
            "time,sensor,fluid,value|1,WBC,Urine,3|1,HR,,80",
            "not from blood",
            {"ignore": ("WBC|Urine",)},
            {(1, "HR"): 80},
        ),
        (
            "time,code,name,value|1,2350-7,Glucose,90|1,,HR,80",
            "2350-7",
            {"ignore": ("2350-7",)},
            {(1, "HR"): 80},
        ),
        ("Zeit,HR|1,80", r"\[columns\]", {"columns": {"time": "Zeit"}}, {(1, "HR"): 80}),
        (
            "CaseNo,time,HR|a,1,80|a,2,81|b,3,82",
            "may tell patients apart",
            {"columns": {"patient": "CaseNo"}},
            {(1, "HR"): 80, (2, "HR"): 81, (3, "HR"): 82},
        ),
        (
            "time,Temp (°C)\n1,37".encode("cp1252"),
            "encoding",
            {"encoding": "cp1252"},
            {(1, "Temp"): 37},
        ),
    ],
)
def test_an_ambiguity_names_the_setting_that_settles_it(text, words, site, expected):
    with pytest.raises(SlanError, match=words):
        values(text)
    assert values(text, **site) == expected


@pytest.mark.parametrize(
    ("row", "words", "site", "expected"),
    [
        ("Urine;1,200;", "decimal", {"decimal": "."}, 1200),
        ("Urine;1.200;", "decimal", {"decimal": ","}, 1200),
        ("Urine;1.200 mL;", "decimal", {"decimal": ","}, 1200),
        ("Temp;98.60;?F", "unit_spellings", {"unit_spellings": {"?F": "degF"}}, 37),
        ("Glucose;5;furlongs", "line 3: Glucose is given in 'furlongs'", {}, None),
        ("MAP;80-90;", "line 3: MAP = '80-90'", {}, None),
    ],
)
def test_a_doubtful_value_costs_only_itself_and_its_cause_is_named(row, words, site, expected):
    text = f"time;sensor;value;unit|1;HR;80;|1;{row}"
    found, report = read(File("p.csv", text.replace("|", "\n").encode()))
    assert found == {("p", 1, "HR"): 80}
    assert words in " ".join(report.lines())
    assert values(text, **site).get((1, row.partition(";")[0])) == expected


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (
            "time,HR|25/03/2026 14:00,80|03/26/2026 14:00,80",
            "line 3.*impossible with the day first",
        ),
        ("time,HR|2026-03-25 14:00 CST,80", "time zone CST"),
        ("time,HR|46106.58,80", "too large"),
        ("time,HR|00:00,80|23:00,80|01:00,80", "midnight"),
        ("time,NIBP|1,118", "not a pair"),
        ("date,hour,HR|2026-03-25,8,80", "beside a date"),
        ("day,time,HR|1,8,80|2,3,90", "count the days"),
        ("time,HR|26-03-25 23:00,80", "date_order"),
        ("time,sensor,value,Einheit|1,Weight,180,lb", "holds units"),
        ("time,Weight,Weight_unit|1,180,lb", "holds units"),
        ("time,sensor,value,state|1,K,9,entered-in-error", "holds corrections"),
        ("time,sensor,value,source|1,Creatinine,9,Urine", "holds specimens"),
        ("CSN,time,HR|1,1,80|2,1,90", "tell patients apart"),
        ("id,time,sensor,value|1,1,HR,80|2,2,HR,90|3,3,HR,90", "differs in every row"),
        ('time,HR|1,"80|2,90', "line 2"),
    ],
)
def test_what_cannot_be_read_safely_is_refused(text, words):
    with pytest.raises(SlanError, match=words):
        values(text)


def test_a_misspelt_sensor_in_the_site_file_is_refused():
    with pytest.raises(SlanError, match="Wieght"):
        values("time,Weight|1,180", units={"Wieght": "lb"})


def test_a_local_time_that_comes_twice_is_refused():
    with pytest.raises(SlanError, match="twice or never"):
        values("time,HR|2026-11-01 01:30,80", timezone="America/New_York")


@pytest.mark.parametrize("kind", ["xlsx", "parquet", "csv.gz"])
def test_other_containers_read_like_csv_whatever_they_are_called(tmp_path, kind):
    frame = pd.read_csv(INPUTS / "timestamps.csv", parse_dates=["time"]).assign(patient="007")
    path = tmp_path / f"p.{kind}"
    if kind == "xlsx":
        with pd.ExcelWriter(path) as book:
            pd.DataFrame({"Exported by": ["the ward"]}).to_excel(
                book, sheet_name="Notes", index=False
            )
            frame.to_excel(book, index=False, startrow=2)
    else:
        (frame.to_parquet if kind == "parquet" else frame.to_csv)(path, index=False)
    found = read(path.rename(tmp_path / "export.dat"))[0]
    assert found == {("007", *key): value for key, value in values(CLEAN).items()}


def test_a_code_column_may_hold_the_sensors_own_names():
    assert values("time,code,value|1,Lactate,9") == values("time,sensor,value|1,Lactate,9")


def test_none_in_a_corrected_wide_row_revises_nothing():
    found = values("time,status,HR,Lactate|1,final,120,9|1,corrected,110,None")
    assert found == values("time,HR,Lactate|1,110,9")


def test_a_row_of_totals_is_not_scored_as_a_patient():
    with pytest.raises(SlanError, match="line 4: this is a row of totals"):
        values("patient,time,HR|A,1,60|A,2,70|Total,3,130")


def test_a_formula_that_was_never_computed_is_not_taken_for_an_empty_cell(tmp_path):
    pd.DataFrame({"time": [0, 1], "HR": [80, "=B2+9"]}).to_excel(tmp_path / "p.xlsx", index=False)
    with pytest.raises(SlanError, match="formula in cell B3"):
        read(tmp_path / "p.xlsx")


def test_an_unclear_unit_costs_that_sensor_and_never_the_risk(model, model_file, tmp_path):
    clean, unstated = (pd.read_csv(INPUTS / name) for name in ("clean.csv", "unit-unstated.csv"))
    artefact = pd.concat(
        [clean, pd.DataFrame({"time": [15], "sensor": "Creatinine", "value": 150})]
    )
    pd.concat([unstated.assign(patient="A"), artefact.assign(patient="B")]).to_csv(
        tmp_path / "p.csv", index=False
    )
    command = ("score", tmp_path / "p.csv", "--model", model_file, "--last", "--format", "csv")
    expected = model.score(clean, last=True)["risk"][0]

    outcome = slan(*command, "--explain", "--report", tmp_path / "p.html")
    result = pd.read_csv(io.StringIO(outcome.out))
    without = model.score(clean[clean["sensor"] != "Creatinine"], last=True)["risk"][0]
    assert (outcome.code, result["status"].tolist()) == (0, ["ok", "ok"])
    assert result["risk"].tolist() == pytest.approx([without, expected], abs=1e-6)
    assert result["cautions"].str.contains("Creatinine").all()
    assert result["cautions"][0] in (tmp_path / "p.html").read_text()

    (tmp_path / "site.toml").write_text('[units]\ncreatinine = "umol/L"')
    settled = slan(*command, "--site", tmp_path / "site.toml")
    assert settled.code == 0
    assert pd.read_csv(io.StringIO(settled.out))["risk"][0] == pytest.approx(expected, abs=1e-4)


def test_evaluation_stops_at_a_sensor_that_loses_many_rows(model_file, tmp_path):
    folder = write_cohort_with_glucose_in_mmol(tmp_path)
    labels = folder / "labels.csv"
    outcome = slan(
        "evaluate", folder / "measurements.csv", "--labels", labels, "--model", model_file
    )
    assert "Glucose loses" in outcome.err


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch, model):
    monkeypatch.setattr(limits, "SMALL_BYTES", 1000)
    monkeypatch.setattr(limits, "STEPS_PER_STAY", 5)
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"0" * 5_000_000))
    with zipfile.ZipFile(tmp_path / "b.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../outside.csv", b"0" * 5_000_000)
    with (tmp_path / "c.csv").open("wb") as sparse:
        sparse.truncate(limits.FILE_BYTES + 1)
    (tmp_path / "d.csv").write_text("time,HR\n1," + "8" * 2_000_000)
    (tmp_path / "e.csv").write_text("time," + ",".join(f"s{n}" for n in range(6000)))
    (tmp_path / "f.csv").write_text(CLEAN)
    for path in sorted(tmp_path.iterdir()):
        with pytest.raises(SlanError, match="past the limit"):
            model.score(path)


@given(st.floats(-1e6, 1e6), st.integers(0, 4), st.sampled_from(["", ",", " ", "'"]), st.booleans())
def test_a_formatted_number_reads_back_in_either_convention(value, digits, group, european):
    text = f"{value:,.{digits}f}".replace(",", group)
    text = text.translate(str.maketrans(".,", ",.")) if european else text
    assert number(text, lambda _: "," if european else ".") == (round(value, digits), "")


PIECES = [
    *',;\t"\n\r/:.-()<%\0',
    "\ufeff",
    "time",
    "patient",
    "value",
    "NIBP",
    "1e999",
    "nan",
    "2026-01-01",
    "9" * 30,
    "RecordID",
    "status",
]


@settings(max_examples=300)
@given(
    st.sampled_from(CASES["file"].tolist()),
    st.lists(
        st.tuples(
            st.integers(0, 60) | st.integers(0, 900),
            st.integers(0, 12),
            st.sampled_from(PIECES).map(str.encode) | st.binary(max_size=3),
        ),
        max_size=5,
    ),
)
def test_a_damaged_file_raises_nothing_but_the_products_own_error(model, file, edits):
    content = (INPUTS / file).read_bytes()
    for position, length, piece in edits:
        content = content[:position] + piece + content[position + length :]
    try:
        result = model.score(File("p.csv", content))
    except SlanError:
        return
    assert (result["risk"].between(0, 1) | (result["status"] != "ok")).all()


def test_the_mimic_demo_is_scored_per_icu_stay_with_only_a_site_file(real_data):
    folder = real_data / "mimic3-demo"
    site = ROOT / "examples" / "mimic3-site.toml"
    tables = folder / "CHARTEVENTS.csv.gz", folder / "LABEVENTS.csv.gz"
    options = "--stays", folder / "ICUSTAYS.csv.gz", "--site", site, "--model", "physionet2012"
    outcome = slan("score", *tables, *options, "--last", "--format", "csv")
    result = pd.read_csv(io.StringIO(outcome.out))
    stays = pd.read_csv(folder / "ICUSTAYS.csv.gz")
    assert outcome.code == 0
    assert set(result["stay"]) < set(stays["icustay_id"])
    assert len(result) == len(stays) - 1  # one stay has no rows
    assert result["risk"].between(0, 1).all()
    assert (
        result.set_index("stay")["hours"]
        <= 24 * stays.set_index("icustay_id")["los"][result["stay"]] + 0.01
    ).all()
