"""From labelled records to a finished run."""
