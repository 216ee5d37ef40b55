"""Simulated NM studies, and the node's filter for them, for tests and benchmarks."""
