"""AAR, the adaptive autoregressive filter for nuclear-medicine counts."""

from .acquisition import Dynamic, Gated, Spect, Unordered
from .denoise import ALGORITHM_VERSION, aar
from .rounding import whole_counts

__all__ = ["ALGORITHM_VERSION", "Dynamic", "Gated", "Spect", "Unordered", "aar", "whole_counts"]
