"""From measurements to the steps that a model takes, for training and bedside alike."""
