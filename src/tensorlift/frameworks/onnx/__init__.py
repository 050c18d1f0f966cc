"""ONNX: reading, writing and running."""
