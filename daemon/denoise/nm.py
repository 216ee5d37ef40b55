"""The adapter for AAR."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from ..dicom.encoding import stored_frames, stored_range
from ..dicom.nm_layout import Stack, read_layout
from ..dicom.nm_resolution import pixel_spacing_mm, planar_resolution_mm
from ..dicom.values import integer
from .adapter import Adapter, Filtered, NoiseMeasure
from .eligibility import SkipReason
from .identity import Identity
from .job import Dose, Method, Settings, Strength
from .nm_eligibility import counts_skip_reason, skip_by_dataset, skip_by_header

if TYPE_CHECKING:
    from quietscan.filters.nm.acquisition import Acquisition


def filtered_counts(
    dataset: Dataset,
    counts: NDArray[Any],
    method: Method,
    strength: Strength = "medium",
    stacks: Sequence[Stack] | None = None,
) -> NDArray[Any]:
    """The whole counts that go into the derived image, for frames laid out as in `dataset`.

    Give `stacks` for frames that were acquired as `dataset` says, but are laid out otherwise. They must cover them all.
    """
    from quietscan.filters.nm import Spect, aar, whole_counts

    frames, maximum, pixel_mm = np.empty_like(counts), stored_range(dataset)[1], pixel_spacing_mm(dataset)
    for stack in stacks or read_layout(dataset):
        acquisition = _acquisition(dataset, stack)
        is_spect = isinstance(acquisition, Spect)
        filtered = aar(
            counts[stack.frames if is_spect else stack.frames.ravel()],
            method=method,
            strength=strength,
            acquisition=acquisition,
            pixel_mm=pixel_mm,
            resolution_mm=None if is_spect else planar_resolution_mm(dataset),
        ).reshape(*stack.frames.shape, *counts.shape[1:])
        for view, times in enumerate(stack.frames.T):
            frames[times] = whole_counts(filtered[:, view], maximum=maximum, carry=method == "adaptive")
    return frames


def caveat(dataset: Dataset) -> str:
    """That the adaptive method filters some or all of the frames gently, and why. Empty if it does not."""
    fault = next(filter(None, (_fault(dataset, stack) for stack in read_layout(dataset))), "")
    return fault and f"filtered gently, because {fault}"


def _fault(dataset: Dataset, stack: Stack) -> str:
    """What keeps a stack from the full filter, if anything does."""
    from quietscan.filters.nm import Spect

    if pixel_spacing_mm(dataset) is None:
        return "Pixel Spacing is missing or not above 0"
    if stack.angles_deg is None:
        return stack.fault
    # A lesion may show only in the sum of several rotations, which must not mix, as they differ in time.
    if integer(dataset, "NumberOfRotations") > 1:
        return "Number of Rotations is above 1"
    return Spect(stack.angles_deg).obstacle(integer(dataset, "Rows"), integer(dataset, "Columns"))


def _acquisition(dataset: Dataset, stack: Stack) -> "Acquisition | None":
    from quietscan.filters.nm import Dynamic, Gated, Spect, Unordered

    if _fault(dataset, stack):
        return Unordered()
    if stack.angles_deg is not None:
        return Spect(stack.angles_deg)
    if stack.kind == "dynamic":
        return Dynamic()
    return Gated() if stack.kind == "gated" else None


def _run(dataset: Dataset, settings: Settings) -> Filtered | SkipReason:
    from quietscan.filters.nm import ALGORITHM_VERSION

    counts = stored_frames(dataset)
    if reason := counts_skip_reason(dataset, counts):
        return reason
    frames = filtered_counts(dataset, counts, settings.method, settings.strength)
    is_adaptive = settings.method == "adaptive"
    identity = Identity(ADAPTER.name, settings.method, ALGORITHM_VERSION, settings.strength if is_adaptive else None)
    noise, dose = (_roughness(counts), _roughness(frames)), Dose(float(counts.sum(dtype=np.int64)))
    return Filtered(frames, identity, *noise, caveat(dataset) if is_adaptive else "", dose)


def _roughness(frames: NDArray[Any]) -> float:
    """Pixel-to-pixel SD as a percentage of the mean count, both weighted by counts, from up to 16 frames."""
    sample = frames[:: -(-len(frames) // 16)].astype(np.float64)
    corners = sample[:, :-1, :-1], sample[:, 1:, 1:], sample[:, 1:, :-1], sample[:, :-1, 1:]
    level = sum(corners) / 4
    detail = (corners[0] + corners[1] - corners[2] - corners[3]) / 2  # blind to slopes, with unit gain for noise
    return float(100 * np.sqrt(np.sum(level * detail**2) / np.sum(level**3))) if np.any(level) else 0.0


def _warm_up() -> None:
    from quietscan.filters.nm import Spect, aar, whole_counts

    views = np.random.default_rng(0).poisson(50, (12, 16, 16))
    views[:, 7:9, 7:9] += 20  # something to restore, which takes the remaining kernels
    aar(views, acquisition=Spect(15.0 * np.arange(len(views))))
    whole_counts(aar(views[0]), maximum=65535)


ADAPTER = Adapter(
    name="aar",
    classes=(uid.NuclearMedicineImageStorage,),
    options=("method", "strength"),
    max_frame_pixels=2048**2,
    noise=NoiseMeasure("nm_noise_percent", "NM noise as a share of the counts.", "%"),
    skip_by_header=skip_by_header,
    skip_by_dataset=skip_by_dataset,
    run=_run,
    warm_up=_warm_up,
)
