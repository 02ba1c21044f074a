"""Files, threads, progress and devices: what any part of crrn may use."""
