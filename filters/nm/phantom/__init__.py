"""Simulation: a torso's projections, a SPECT camera, and studies with findings. None of it needs any data."""

from .torso import expected_counts, simulated_spect

__all__ = ["expected_counts", "simulated_spect"]
