"""The files that `crrn label` writes."""
