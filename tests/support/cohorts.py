"""Simulated cohorts with a known flaw, for tests of both training and evaluation."""

from slan_runtime.simulator.cohort import simulate

from . import save


def write_cohort_with_glucose_in_mmol(folder):
    """Write a cohort whose glucose is in mmol/L without saying so, and so mostly impossible."""
    measurements, labels = simulate(80, seed=3)
    measurements.loc[measurements["sensor"] == "Glucose", "value"] /= 18
    return save(folder, measurements, labels)
