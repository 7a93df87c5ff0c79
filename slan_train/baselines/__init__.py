"""Models to compare with. They train and evaluate, but have no step to export."""
