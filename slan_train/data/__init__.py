"""From labelled records to the examples that a model is trained and judged on."""
