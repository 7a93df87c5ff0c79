"""The model in plain torch. These modules are what is exported, and the oracle for every kernel."""
