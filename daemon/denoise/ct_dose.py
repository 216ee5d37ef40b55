"""A CT object's CTDIvol, patient size and size-specific dose estimate (SSDE), gathered as a worker filters it."""

import math
import re
from statistics import fmean

from pydicom import Dataset

from ..dicom.ct_slices import Slice
from ..dicom.technique import Technique
from ..dicom.values import frame_macros, number
from .ct_size import Size, size_in
from .job import Dose

# SSDE = CTDIvol × a × exp(−b × diameter in cm), by the CTDI phantom's diameter and whether it is a head.
_FITS = {
    (32, False): (3.704369, 0.03671937),  # AAPM Report 204
    (16, False): (1.874799, 0.03871313),
    (16, True): (1.9852, 0.0486),  # AAPM Report 293, which has none for the 32 cm phantom
}
_HEAD = re.compile(r"\b(HEAD|BRAIN|SKULL)")
_SKULL_HU = 100  # the mean of a section, which no trunk reaches


def ssde_mgy(ctdi_vol_mgy: float, diameter_mm: float, phantom_cm: int, is_head: bool) -> float | None:
    """None where no report has a factor."""
    fit = _FITS.get((phantom_cm, is_head))
    return ctdi_vol_mgy * fit[0] * math.exp(-fit[1] * diameter_mm / 10) if fit else None


class Dosimeter:
    """Give it each frame in turn. As Report 220 asks, SSDE is worked out for each slice, and then averaged."""

    def __init__(self, dataset: Dataset) -> None:
        self._technique = Technique(dataset)
        self._exposures = iter(frame_macros(dataset, "CTExposureSequence"))
        self._ctdi: list[float] = []
        self._sizes: list[Size] = []
        self._ssde: list[float] = []

    def add(self, source: Slice) -> None:
        ctdi = max(number(next(self._exposures), "CTDIvol") or self._technique.number("CTDIvol") or 0, 0)
        self._ctdi += [ctdi] if ctdi else []
        if not (self._technique.is_cross_section and source.pixel_mm):
            return
        if size := size_in(source.hu, source.padding, source.pixel_mm):
            self._sizes.append(size)
            phantom = self._technique.phantom_cm if ctdi else 0
            if ssde := phantom and ssde_mgy(ctdi, size.diameter_mm, phantom, self._is_head(source, size, phantom)):
                self._ssde.append(ssde)

    def _is_head(self, source: Slice, size: Size, phantom_cm: int) -> bool:
        """A neck on the body phantom is a body. The head phantom is also used for children's bodies."""
        part = self._technique.words("BodyPartExamined")
        if phantom_cm == 32:
            return source.named_head and "NECK" not in part
        is_like_one = size.mean_hu > _SKULL_HU or _HEAD.search(self._technique.words("ProtocolName"))
        return source.named_head or bool(is_like_one and not part)

    @property
    def dose(self) -> Dose:
        diameters, cuts = [size.diameter_mm for size in self._sizes], [size.cut_off for size in self._sizes]
        return Dose(*(fmean(values) if values else None for values in (self._ctdi, diameters, cuts, self._ssde)))
