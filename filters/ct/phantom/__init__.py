"""Simulated CT: a chest, random scenes, and the scanner that images them."""

from quietscan.filters.ct.phantom.chest import simulated_chest

__all__ = ["simulated_chest"]
