"""The two denoisers: arrays in, arrays out. Nothing here knows of DICOM."""

from .ct import lc_nlm
from .nm import aar

__all__ = ["aar", "lc_nlm"]
