"""Made-up patients, for demonstrations and tests."""
