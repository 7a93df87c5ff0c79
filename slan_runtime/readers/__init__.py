"""Files to a cohort: bytes, sheets of text, rows, valid measurements, stays."""
