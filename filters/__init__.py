"""The two denoisers: arrays in, arrays out. Nothing here knows of DICOM."""

from quietscan.filters.ct import lc_nlm
from quietscan.filters.nm import aar

__all__ = ["aar", "lc_nlm"]
