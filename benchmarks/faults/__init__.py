"""How many planted faults the farm finds, beside two other methods. See docs/detection.md."""
