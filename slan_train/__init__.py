"""Training: the model in torch, its fused scans, fitting, and run folders."""

import os

# OpenMP's threads wait for each other by spinning. At the usual 300,000 turns, one other busy
# program slows a fit twentyfold. This is read once, as torch is imported.
os.environ.setdefault("GOMP_SPINCOUNT", "3000")
