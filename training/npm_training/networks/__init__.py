"""Network architectures, their fitting, and ONNX export and import."""
