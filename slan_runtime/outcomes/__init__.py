"""What a model predicts, and the labelled moments on which it is trained and evaluated."""
