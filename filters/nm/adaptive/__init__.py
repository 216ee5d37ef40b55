"""The default method: autoregressive prediction, checked against what a reader would see in the raw counts."""
