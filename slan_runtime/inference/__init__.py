"""Running an exported model: its file, its session, one patient or many."""
