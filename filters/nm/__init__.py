"""AAR, the adaptive autoregressive filter for nuclear-medicine counts."""

from quietscan.filters.nm.methods import ALGORITHM_VERSION, aar
from quietscan.filters.nm.rounding import whole_counts

__all__ = ["ALGORITHM_VERSION", "aar", "whole_counts"]
