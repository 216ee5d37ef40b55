"""`quietscan fetch`."""
