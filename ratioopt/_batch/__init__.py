"""Many instances, or many starts, at once. Nothing here grants a status."""
