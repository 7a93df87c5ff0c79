"""The papers' experiments, on any labelled data."""
