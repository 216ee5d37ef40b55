"""The adapter for the CT filter, `lc-nlm`."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from ..dicom.ct_slices import ENHANCED_CT, Slice, pixel_spacings, slices
from ..dicom.values import integer
from .adapter import Adapter, Filtered, NoiseMeasure
from .ct_eligibility import skip_by_dataset, skip_by_header
from .eligibility import SkipReason
from .identity import Identity
from .job import Method, Settings

if TYPE_CHECKING:
    from quietscan.filters.ct import Database, Denoised

WIDEST_FIELD_MM = 500  # taken where there is no Pixel Spacing, since the filter removes least from large pixels
LARGE_PIXEL_MM = 1.25
NOISY_HU, UNCHANGED = 1, "left unchanged where noise could not be told from structure"


def patch_database(path: str | None, method: Method) -> "Database":
    return _loaded(path, method, Path(path).stat().st_mtime_ns if path else 0)


@lru_cache(maxsize=4)
def _loaded(path: str | None, method: Method, _modified: int) -> "Database":
    from quietscan.filters.ct import load_database

    return load_database(Path(path) if path else None, method)


def denoised(source: Slice, settings: Settings, hu: NDArray[Any] | None = None) -> "Denoised":
    """Filter a slice, or other pixels `hu` of its shape as if they were its own."""
    from quietscan.filters.ct import denoise_slice

    result = denoise_slice(
        source.hu if hu is None else hu,
        method=settings.method,
        strength=settings.strength,
        database=patch_database(settings.database, settings.method),
        padding=source.padding,
        pixel_mm=_pixel_mm(source.pixel_mm, source.stored.shape),
        head=source.named_head,
    )
    if not np.isfinite(result.hu).all():
        raise ArithmeticError("LC-NLM returned values that are not finite")
    return result


def _pixel_mm(given: tuple[float, float] | None, shape: tuple[int, ...]) -> tuple[float, float]:
    assumed = min(WIDEST_FIELD_MM / max(shape), 100)
    return given or (assumed, assumed)


def skip_by_geometry(dataset: Dataset, method: Method) -> SkipReason | None:
    """TOO_COARSE if the header shows that the method would change none of the object's frames."""
    from quietscan.filters.ct import is_too_coarse

    shape = integer(dataset, "Rows"), integer(dataset, "Columns")
    is_unchanged = all(is_too_coarse(shape, _pixel_mm(each, shape)) for each in set(pixel_spacings(dataset)))
    return SkipReason.TOO_COARSE if method == "adaptive" and is_unchanged else None


def _run(dataset: Dataset, settings: Settings) -> Filtered | SkipReason:
    from quietscan.filters.ct import ALGORITHM_VERSION

    from .ct_dose import Dosimeter

    if reason := skip_by_geometry(dataset, settings.method):
        return reason
    database = patch_database(settings.database, settings.method)
    frames, noise, caveat, dosimeter = [], [], "", Dosimeter(dataset)
    for source in slices(dataset):
        result = denoised(source, settings)
        frames.append(source.restored(result.hu))
        noise.append((result.noise_before_hu, result.noise_after_hu))
        caveat = caveat or caveat_for(source, settings)
        if result.noise_before_hu >= NOISY_HU and np.array_equal(frames[-1], source.stored):
            caveat = caveat or UNCHANGED
        dosimeter.add(source)
    identity = Identity(
        ADAPTER.name, settings.method, ALGORITHM_VERSION, settings.strength, database.digest, database.is_network
    )
    before, after = np.mean(noise, axis=0).tolist()
    return Filtered(np.stack(frames), identity, before, after, caveat, dosimeter.dose)


def caveat_for(source: Slice, settings: Settings) -> str:
    """Why this slice is filtered more gently than usual, if it is. The paper's method takes no spacing."""
    if settings.method != "adaptive":
        return ""
    if source.pixel_mm is None:
        return "filtered gently, because Pixel Spacing is missing or unusable"
    if max(source.pixel_mm) > LARGE_PIXEL_MM:
        return f"filtered gently or not at all, because a Pixel Spacing of {max(source.pixel_mm):.2g} mm is large"
    return ""


def _warm_up() -> None:
    from quietscan.filters.ct import denoise_slice

    hu = np.random.default_rng(0).normal(50, 7, (64, 64)).astype(np.float32)
    denoise_slice(hu, database=patch_database(None, "adaptive"), padding=np.eye(64, dtype=bool), pixel_mm=0.5)


ADAPTER = Adapter(
    name="lc-nlm",
    classes=(uid.CTImageStorage, *ENHANCED_CT),
    options=("method", "strength", "database"),
    max_frame_pixels=4096**2,
    noise=NoiseMeasure("ct_noise_hu", "CT noise SD before and after.", " HU"),
    skip_by_header=skip_by_header,
    skip_by_dataset=skip_by_dataset,
    run=_run,
    warm_up=_warm_up,
)
