"""Standard codes and units give the right number, also to models that were trained without them."""

import math
import re

import pandas as pd
import pytest
from support import FORMAT_1, read
from support.messages import LOINC, MDC, Live, adt, at, hl7_message, stamp

import slan_runtime
from slan_runtime.rules.sensor_mapping import SensorMapper
from slan_runtime.rules.site import Meaning, Site
from slan_runtime.rules.values import OTHER_UNIT, UNCLEAR_VALUE, find_converter
from slan_runtime.schema.codes import CODES
from slan_runtime.schema.sensors import Schema, Sensor, icu_schema

# Molar masses, in g/mol.
GLUCOSE, CREATININE, BILIRUBIN, LACTATE = 180.16, 113.12, 584.66, 90.08
UREA, NITROGEN_IN_UREA, MAGNESIUM, CALCIUM = 60.056, 28.014, 24.305, 40.078


@pytest.fixture(scope="module", params=["shipped", "format 1"])
def old_model(request, shipped):
    return shipped if request.param == "shipped" else slan_runtime.load(FORMAT_1 / "model.onnx")


def near(sensor, value):
    return {sensor: pytest.approx(value, rel=2e-3)}


def from_fhir(model, codes, value, unit="", site=None):
    """{sensor: value} of what a ward keeps of one Observation."""
    systems = {code: MDC if code.isdigit() else LOINC for code in codes.split()}
    coding = [
        {"system": "urn:local" if code.isalpha() else system, "code": code}
        for code, system in systems.items()
    ]
    observation = {
        "resourceType": "Observation",
        "status": "final",
        "code": {"coding": coding},
        "subject": {"reference": "Patient/A"},
        "effectiveDateTime": at(1).isoformat(),
        "valueQuantity": {"value": value, "code": unit},
    }
    return kept(model, observation, site)


def from_hl7(model, code, value, unit="", specimen=""):
    """{sensor: value} of what a ward keeps of one OBX segment."""
    order = f"OBR|1||||||{stamp(at(1))}" + "|" * 8 + specimen
    result = f"OBX|1|NM|{code}||{value}|{unit}|||||F"
    return kept(model, hl7_message("ORU^R01", "A", at(1), order, result))


def kept(model, message, site=None):
    with Live(model, site=site) as live:
        live.send(adt("A01", "A", 0), now=2)
        live.send(message, now=2)
        return {sensor: values[-1] for (_, sensor), values in live.readings().items()}


def from_table(schema, value, site=None, **label):
    """{sensor: value} of a table's one row, beside a sodium that is always read."""
    rows = [{"sensor": "Na", "value": 140}, {"value": value, **label}]
    frame = pd.DataFrame(rows).assign(patient="A", time=1).fillna("")
    found, _ = read(frame, schema=schema, site=site)
    return {sensor: value for (_, _, sensor), value in found.items() if sensor != "Na"}


def converted(schema, name, value, unit=""):
    return find_converter(schema, name, unit).number(value).value


def test_every_loinc_code_has_its_check_digit_and_one_sensor():
    codes = [code for entry in CODES.values() for code in entry.all]
    assert len(codes) == len(set(codes))
    assert CODES.keys() <= set(icu_schema().names)
    for code in codes:
        if not code.startswith("MDC:"):
            digits = [int(digit) for digit in reversed(code.replace("-", ""))]
            doubled = [sum(divmod(2 * digit, 10)) for digit in digits[1::2]]
            assert (sum(digits[::2]) + sum(doubled)) % 10 == 0, code


@pytest.mark.parametrize(
    ("sensor", "value", "unit", "codes"),
    [
        ("HCO3", 24, "mmol/L", "2028-9 20565-8 1959-6 14627-4"),
        ("BUN", 30, "mg/dL", "6299-2 12962-7"),
        ("ALT", 30, "U/L", "1743-4 1744-2"),
        ("K", 4, "mmol/L", "32713-0 160016"),
        ("Lactate", 4, "mmol/L", "2519-7"),
        ("TroponinI", 2, "ng/mL", "89579-7 42757-5"),
        ("HCT", 30, "%", "48703-3 4545-0"),
        ("FiO2", 0.4, "1", "19995-0 19996-8 71835-3 160920 16930360"),
        ("Temp", 38, "Cel", "60834-9 60836-4 8333-7 8334-5 150348 150372 150392"),
        ("Temp", 38, "Cel", "188420 188424 188436"),
        ("RespRate", 30, "/min", "151570 19840-8"),
        ("HR", 80, "/min", "149546 8889-8"),
        ("GCS", 9, "{score}", "153728"),
        ("PaO2", 80, "mm[Hg]", "19255-9 159756"),
        ("Weight", 80, "kg", "68063 3142-7"),
        ("Height", 170, "cm", "68060 8306-3"),
    ],
)
def test_usual_codes_reach_a_model_that_was_trained_without_them(
    old_model, sensor, value, unit, codes
):
    for code in codes.split():
        assert from_fhir(old_model, code, value, unit) == near(sensor, value), code
        in_table = f"MDC:{code}" if code.isdigit() else code
        found = from_table(old_model.schema, value, code=in_table, unit=unit)
        assert found == near(sensor, value), code


@pytest.mark.parametrize(
    ("sensor", "given", "expected", "units"),
    [
        ("WBC", 7.1, 7.1, "10^9/L x10E3/uL 10*3/mm3 Thousand/uL ×10⁹/L 10**9/l G/L K/cumm /nL"),
        ("WBC", 7.1, 7.1, "10*3{cells}/uL 10*6/mL 10*9.L-1 1000/µL Gpt/l"),
        ("Platelets", 250_000, 250, "/uL {cells}/uL #/mm3 10*6/L"),
        ("ALT", 40, 40, "Units/L [IU]/L [iU]/L IU/l unit/liter U.L-1"),
        ("ALT", 500, 30, "nkat/L"),
        ("HR", 80, 80, "{H.B.}/min {beats}/min 1/min min-1 beats/minute"),
        ("HCT", 40, 40, "%{vol} vol% {percent}"),
        ("FiO2", 40, 0.4, "MDC:268384"),
        ("GCS", 9, 9, "{score} {ScoreOf} {total} 1"),
        ("pH", 7.3, 7.3, "[pH] {pH} MDC:263136"),
        ("MAP", 70, 70, "mm[Hg] MDC:266016"),
        ("Temp", 310.15, 37, "K MDC:266528"),
        ("Weight", 2560, 72.575, "[oz_av] MDC:263936"),
        ("Weight", 160, 72.575, "[lb_av] MDC:263904"),
        ("Height", 70, 177.8, "[in_i] MDC:263520"),
        ("K", 4, 4, "meq/L mval/l mM MDC:266866 MDC:266994"),
        ("Mg", 2, MAGNESIUM / 10, "meq/L MDC:266994"),
        ("Mg", 1, MAGNESIUM / 10, "mmol/L MDC:266866"),
        ("Glucose", 1.2, 120, "g/L"),
        ("Glucose", 120, 120, "mg% mg/100mL MDC:264274"),
        ("Creatinine", 0.1, CREATININE / 100, "mmol/L"),
        ("Albumin", 35, 3.5, "g/L G/L"),
        ("TroponinT", 50, 0.05, "ng/L pg/mL MDC:264212"),
    ],
)
def test_usual_units_convert_for_a_model_that_was_trained_without_them(
    old_model, sensor, given, expected, units
):
    for unit in units.split():
        value = converted(old_model.schema, sensor, given, unit)
        assert value == pytest.approx(expected, rel=1e-3), unit


def test_units_convert_in_messages_and_tables(model):
    assert from_hl7(model, "188736^^MDC", 160, "263904^MDC_DIM_LB^MDC") == near("Weight", 72.575)
    assert from_hl7(model, "6690-2", 7.1, r"10\S\9/L") == near("WBC", 7.1)
    assert from_table(model.schema, 2560, sensor="Weight", unit="oz") == near("Weight", 72.575)
    assert from_table(model.schema, 80, sensor="HR", unit="beats per minute") == near("HR", 80)
    found = from_table(icu_schema(), 5, sensor="Calcium", unit="mEq/L")
    assert found == near("Calcium", 5 / 2 * CALCIUM / 10)


@pytest.mark.parametrize(
    ("sensor", "unit"),
    [
        ("WBC", "g/L"),
        ("WBC", "10"),
        ("WBC", "/L"),
        ("WBC", "/[HPF]"),
        ("K", "mm"),
        ("Phosphate", "mEq/L"),
        ("Urine", "mL/h"),
        ("Urine", "mL/{shift}"),
        ("Glucose", "{score}"),
        ("Glucose", "{a}{b}"),
    ],
)
def test_a_unit_that_only_resembles_a_known_one_is_doubted(sensor, unit):
    assert converted(icu_schema(), sensor, 5, unit) == UNCLEAR_VALUE


def test_a_value_without_a_unit_is_never_taken_for_one_that_must_be_stated(model):
    for schema in (model.schema, icu_schema()):
        assert converted(schema, "Weight", 900) == OTHER_UNIT  # pounds, or grams
        assert math.isnan(converted(schema, "Height", 1700))
        assert math.isnan(converted(schema, "Temp", 310))
        assert converted(schema, "Height", 1.7) == pytest.approx(170)


def test_a_sensor_in_another_unit_does_not_borrow_the_packages_conversions():
    schema = Schema([Sensor("Weight", "lb"), Sensor("Glucose", "mmol/L")])
    assert converted(schema, "Weight", 2560, "oz") == UNCLEAR_VALUE
    mapper = SensorMapper(Site(), schema)
    assert mapper.map_codes(["15074-8"], "", "") == ("Glucose", "")
    assert mapper.map_codes(["2345-7"], "", "") == ("Glucose", "mg/dL")


@pytest.mark.parametrize(
    ("code", "given", "sensor", "expected"),
    [
        ("15074-8", 25, "Glucose", 25 * GLUCOSE / 10),
        ("2345-7", 25, "Glucose", 25),
        ("14682-9", 35, "Creatinine", 35 * CREATININE / 10_000),
        ("14631-6", 17, "Bilirubin", 17 * BILIRUBIN / 10_000),
        ("22664-7", 10, "BUN", NITROGEN_IN_UREA),
        ("14937-7", 10, "BUN", NITROGEN_IN_UREA),
        ("2601-3", 1, "Mg", MAGNESIUM / 10),
        ("14118-4", 18, "Lactate", 180 / LACTATE),
    ],
)
def test_a_code_gives_the_unit_that_its_value_lacks(old_model, code, given, sensor, expected):
    schema = old_model.schema
    assert from_hl7(old_model, code, given) == near(sensor, expected)
    assert from_table(schema, given, code=code, sensor="Result") == near(sensor, expected)
    assert from_table(schema, given, sensor=code) == near(sensor, expected)
    assert converted(schema, code, given) == pytest.approx(expected, rel=2e-3)


def test_a_stated_unit_outranks_the_codes(model):
    schema = model.schema
    assert from_hl7(model, "15074-8", 90, "mg/dL") == near("Glucose", 90)
    assert from_table(schema, "90 mg/dL", code="15074-8") == near("Glucose", 90)
    assert from_table(schema, 90, code="15074-8", sensor="Glucose (mg/dL)") == near("Glucose", 90)


@pytest.mark.parametrize(
    ("site", "code", "given", "expected"),
    [
        (Site(names={"15074-8": Meaning("Glucose", "mg/dL")}), "15074-8", 25, {"Glucose": 25}),
        (Site(names={"BZ": "Glucose"}), "BZ 15074-8", 10, {"Glucose": GLUCOSE}),
        (Site(units={"Glucose": "mg/dL"}), "15074-8", 10, {"Glucose": GLUCOSE}),
        (Site(units={"Glucose": "mmol/L"}), "2345-7", 10, {"Glucose": GLUCOSE}),
        (Site(units={"Mg": "mEq/L"}), "2601-3", 2, {"Mg": MAGNESIUM / 10}),
        (Site(units={"TroponinT": "ng/L"}), "67151-1", 50, {"TroponinT": 0.05}),
    ],
)
def test_the_site_file_and_the_code_settle_the_unit_together(model, site, code, given, expected):
    assert from_fhir(model, code, given, site=site) == pytest.approx(expected, rel=2e-3)


@pytest.mark.parametrize("codes", ["89579-7", "67151-1", "3091-6", "160184", "2345-7 14749-6"])
def test_a_value_whose_unit_cannot_be_told_is_doubted(model, codes):
    assert list(from_fhir(model, codes, 30).values()) == [UNCLEAR_VALUE]


def test_a_table_is_told_how_to_give_the_unit_that_a_code_lacks(model):
    rows = pd.DataFrame({"code": ["67151-1"], "value": 30, "patient": "A", "time": 1})
    found, report = read(rows, schema=model.schema)
    assert not any(map(math.isfinite, found.values()))
    assert re.search(r"TroponinT has no unit.*\[units\]", " ".join(report.notes))


@pytest.mark.parametrize("code", ["3091-6", "22664-7"])
def test_a_mass_of_urea_is_converted_to_its_nitrogen(model, code):
    nitrogen = near("BUN", 60 * NITROGEN_IN_UREA / UREA)
    assert from_hl7(model, code, 60, "mg/dL") == nitrogen
    assert from_hl7(model, code, 0.6, "g/L") == nitrogen
    assert from_hl7(model, code, 600 / UREA, "mmol/L") == nitrogen
    assert from_table(model.schema, "60 mg/dL", code=code) == nitrogen
    assert from_table(model.schema, 60, sensor=f"{code} (mg/dL)") == nitrogen


@pytest.mark.parametrize(
    ("codes", "sensor"),
    [
        ("60955-2 150356 8310-5", None),  # airway gas
        ("8310-5 150388", None),  # skin
        ("TEMP 8310-5 60955-2", None),
        ("8867-4 55283-6", None),  # a fetus's heart
        ("9279-1 16928802", None),  # a ventilator's setting
        ("29463-7 3141-9 75292-3", None),  # the usual weight
        ("8302-2 9843-4", None),  # around the head
        ("11557-6 2021-4", None),  # venous
        ("8310-5 60836-4 150372", "Temp"),
        ("8310-5 150344", "Temp"),
        ("8310-5 KT", "Temp"),
        ("8867-4 8889-8", "HR"),
        ("9279-1 151562", "RespRate"),
        ("29463-7 3141-9", "Weight"),
        ("8302-2 8306-3", "Height"),
        ("GLU 2345-7", "Glucose"),
    ],
)
def test_a_generic_code_yields_to_a_more_exact_one(model, codes, sensor):
    assert from_fhir(model, codes, 36) == ({sensor: 36} if sensor else {})


@pytest.mark.parametrize(
    ("code", "specimen", "sensor"),
    [
        ("32771-8", "BLDA", "PaCO2"),
        ("32771-8", "BLDV", None),
        ("160064^^MDC", "Venous blood", None),
        ("1959-6", "BLDV", "HCO3"),
        ("2339-0", "Capillary blood", "Glucose"),
        ("9187-6", "Urine", "Urine"),
    ],
)
def test_a_venous_specimen_gives_no_arterial_gas_under_any_code(old_model, code, specimen, sensor):
    expected = {sensor: 36} if sensor else {}
    assert from_hl7(old_model, code, 36, specimen=specimen) == expected
    in_table = "MDC:160064" if "MDC" in code else code
    assert from_table(old_model.schema, 36, code=in_table, specimen=specimen) == expected
