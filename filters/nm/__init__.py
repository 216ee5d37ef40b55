"""AAR, the adaptive autoregressive filter for nuclear-medicine counts."""

from .methods import ALGORITHM_VERSION, aar
from .rounding import whole_counts

__all__ = ["ALGORITHM_VERSION", "aar", "whole_counts"]
