"""A DICOM node that denoises low-dose CT and nuclear-medicine images. Its code is in `cli`, `daemon` and `filters`."""

from importlib.metadata import version

__version__ = version("quietscan")
