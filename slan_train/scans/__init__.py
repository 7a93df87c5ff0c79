"""The cell over whole stays, computing only what was measured, on a CPU or a GPU."""
