"""From ONNX graphs to cases. Only `graph` needs the optional onnx package."""
