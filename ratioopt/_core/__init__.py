"""The bottom layer: errors, results, arrays and input checks."""
