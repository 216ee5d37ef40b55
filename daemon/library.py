"""The node's processing for a pydicom data set, in the caller's own process."""

import copy
import tempfile
from io import BytesIO
from os import PathLike
from pathlib import Path
from typing import get_args

import pydicom
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset

from .denoise.ct import ADAPTER as CT
from .denoise.eligibility import SkipReason
from .denoise.job import Method, Settings, Strength
from .denoise.pipeline import denoise_file
from .denoise.signs import explained
from .denoise.table import filter_for
from .dicom.errors import Damaged
from .dicom.header import read_header
from .dicom.syntaxes import is_decoded

__all__ = ["Damaged", "NotEligible", "denoise_dataset"]


class NotEligible(ValueError):
    """The node would pass this object through unchanged."""

    def __init__(self, reason: SkipReason, explanation: str = "") -> None:
        super().__init__(reason, explanation)
        self.reason, self._explanation = reason, explanation or reason.explanation

    def __str__(self) -> str:
        return f"not denoised, because {self._explanation}"


def denoise_dataset(
    dataset: Dataset,
    *,
    method: Method = "adaptive",
    strength: Strength = "medium",
    database: str | PathLike[str] | None = None,
    filter_measurements: bool = False,
) -> Dataset:
    """The derived image that the node would make of a CT or NM data set, which is left as it is.

    The options mean what they do in a rule; `database` counts only for CT. Raises NotEligible for what the node would
    pass through, and Damaged for an object that is cut short or cannot be decoded.
    """
    if not isinstance(dataset, Dataset):
        raise TypeError(f"expected a pydicom Dataset, as from pydicom.dcmread, but got {type(dataset).__name__}")
    for option, value, choices in (("method", method, get_args(Method)), ("strength", strength, get_args(Strength))):
        if value not in choices:
            raise ValueError(f"{option} must be one of {', '.join(choices)}, not {value!r}")
    if not (name := filter_for(dataset)):
        raise NotEligible(SkipReason.OTHER_CLASS)
    path = str(Path(database)) if database and name == CT.name else None
    settings = Settings(name, method, strength, path, filter_measurements=filter_measurements)
    # Through files, so that the node's own parser and writer make the result, and it is the same byte for byte.
    with tempfile.TemporaryDirectory(prefix="quietscan-") as folder:
        source, target = Path(folder, "source.dcm"), Path(folder, "derived.dcm")
        _write(dataset, source)
        outcome = denoise_file(source, target, settings)
        if isinstance(outcome, SkipReason):
            raise NotEligible(outcome, explained(outcome, read_header(source)))
        return pydicom.dcmread(BytesIO(target.read_bytes()))


def _write(dataset: Dataset, path: Path) -> None:
    """A data set that was built in memory, or received over the network, may name no transfer syntax."""
    own = copy.deepcopy(dataset)  # writing completes the file meta, and settles ambiguous VRs
    syntax = getattr(own, "file_meta", Dataset()).get("TransferSyntaxUID")
    if not syntax:
        if "PixelData" in own and own["PixelData"].is_undefined_length:
            raise ValueError("its pixels are compressed; set file_meta.TransferSyntaxUID to say how")
        syntax = uid.ExplicitVRBigEndian if own.original_encoding[1] is False else uid.ExplicitVRLittleEndian
    if not is_decoded(syntax):
        raise NotEligible(SkipReason.OTHER_SYNTAX)
    own.preamble, own.file_meta = bytes(128), FileMetaDataset()
    own.file_meta.TransferSyntaxUID = syntax
    pydicom.dcmwrite(path, own)
