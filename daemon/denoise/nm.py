"""The adapter for AAR."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from ..dicom.encoding import stored_frames, stored_range
from ..dicom.nm_layout import ACQUISITIONS, nm_type, read_layout
from ..dicom.values import frame_count, integer, number
from .adapter import Adapter, Filtered, NoiseMeasure
from .eligibility import SkipReason
from .identity import Identity
from .job import Method, Settings, Strength

MAX_PIXELS = 64 << 20


def _skip_by_header(attributes: Dataset) -> SkipReason | None:
    if integer(attributes, "Rows") * integer(attributes, "Columns") * frame_count(attributes) > MAX_PIXELS:
        return SkipReason.TOO_LARGE
    if nm_type(attributes) not in ACQUISITIONS:
        return SkipReason.NOT_AN_ACQUISITION
    scaled = number(attributes, "RescaleSlope") not in (None, 1) or number(attributes, "RescaleIntercept")
    return SkipReason.OTHER_UNITS if scaled or number(attributes, "PixelPaddingValue") else None


def _skip_by_dataset(dataset: Dataset) -> SkipReason | None:
    return SkipReason.OTHER_UNITS if "ModalityLUTSequence" in dataset else None


def filtered_counts(
    dataset: Dataset, counts: NDArray[Any], method: Method, strength: Strength = "medium"
) -> NDArray[Any]:
    """The whole counts that go into the derived image, for frames laid out as in `dataset`."""
    from quietscan.filters.nm import aar, whole_counts

    frames = np.empty_like(counts)
    for stack in read_layout(dataset):
        for views in stack.frames:
            frames[views] = whole_counts(aar(counts[views], method=method), maximum=stored_range(dataset)[1])
    return frames


def _run(dataset: Dataset, settings: Settings) -> Filtered | SkipReason:
    from quietscan.filters.nm import ALGORITHM_VERSION

    counts = stored_frames(dataset)
    if counts.min() < 0:
        return SkipReason.OTHER_UNITS
    frames = filtered_counts(dataset, counts, settings.method, settings.strength)
    identity = Identity(ADAPTER.name, settings.method, ALGORITHM_VERSION)
    return Filtered(frames, identity, _roughness(counts), _roughness(frames))


def _roughness(frames: NDArray[Any]) -> float:
    """Pixel-to-pixel SD as a percentage of the mean count, both weighted by counts, from up to 16 frames."""
    sample = frames[:: -(-len(frames) // 16)].astype(np.float64)
    corners = sample[:, :-1, :-1], sample[:, 1:, 1:], sample[:, 1:, :-1], sample[:, :-1, 1:]
    level = sum(corners) / 4
    detail = (corners[0] + corners[1] - corners[2] - corners[3]) / 2  # blind to slopes, with unit gain for noise
    return float(100 * np.sqrt(np.sum(level * detail**2) / np.sum(level**3))) if np.any(level) else 0.0


def _warm_up() -> None:
    from quietscan.filters.nm import aar, whole_counts

    counts = np.random.default_rng(0).poisson(50, (3, 64, 64)).astype(np.uint16)
    for stack in (counts, counts[:1]):
        whole_counts(aar(stack), maximum=65535)


ADAPTER = Adapter(
    name="aar",
    classes=(uid.NuclearMedicineImageStorage,),
    options=("method",),
    max_frame_pixels=2048**2,
    noise=NoiseMeasure("nm_noise_percent", "NM noise as a share of the counts.", "%"),
    skip_by_header=_skip_by_header,
    skip_by_dataset=_skip_by_dataset,
    run=_run,
    warm_up=_warm_up,
)
