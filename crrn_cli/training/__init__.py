"""From a prepared dataset to a finished run: `plan` decides, and `loop` does."""
