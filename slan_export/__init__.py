"""A trained run to one .onnx file, and the proof that the file matches the run."""
