"""Files, DataFrames and messages to a cohort, with the rules applied in bulk."""
