"""What crrn stores: model cards, weights, ONNX graphs and stamps."""
