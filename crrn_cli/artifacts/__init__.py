"""What crrn stores: model cards, weights, ONNX graphs, runs and stamps."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # read when ONNX Runtime loads
