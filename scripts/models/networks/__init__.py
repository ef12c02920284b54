"""Networks in PyTorch that are exported to ONNX, for comparing Kiln with ONNX Runtime."""
