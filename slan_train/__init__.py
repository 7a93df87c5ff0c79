"""Training: the model in torch, its fused scans, fitting, and run folders."""
