"""The front ends for ONNX, PyTorch and TFLite, and the check of what they import."""
