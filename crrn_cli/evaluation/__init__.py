"""From maps and labels to scores and reports."""
