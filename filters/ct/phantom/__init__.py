"""Simulated CT: a chest, random scenes, and the scanner that images them."""

from .chest import simulated_chest

__all__ = ["simulated_chest"]
