"""The CT filter's front door: check the arguments, hide the padding, run a method."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .adaptive import method as adaptive
from .adaptive.noise_map import NoiseMap, map_noise
from .adaptive.scales import ASSUMED_MM
from .adaptive.strength import STRENGTHS
from .arrays import Floats, Mask, Spacing
from .database import METHODS, Database, load_database
from .noise import soft_tissue_noise
from .padding import HIGHEST_PADDING_HU, fill_padding, undeclared_padding
from .paper import method as paper

# Part of every derived image's UID: raise it whenever the same input and database would give other pixels.
ALGORITHM_VERSION = 4

PAPER_ITERATIONS = {"low": 1, "medium": 2, "high": 4}
LARGEST_HU = 1e7
PIXEL_RANGE_MM = (0.01, 100.0)
# Air is -1000 HU. With the usual intercept of -1024 left off, it is stored as about 0, and tissue as about 1000.
STORED_AIR, STORED_TISSUE, STORED_SHARE = (0, 100), (850, 1250), 0.05


@dataclass(frozen=True)
class Denoised:
    """A filtered slice, with the noise SD in its soft tissue before and after."""

    hu: Floats
    noise_before_hu: float
    noise_after_hu: float


@dataclass(frozen=True)
class _Slice:
    """A checked slice, with what is worked out once for the filter and for the noise figures."""

    hu: Floats
    padding: Mask

    @cached_property
    def filled(self) -> Floats:
        """With the image mirrored into its padding; zeros if it is all padding."""
        if self.padding.all():
            return np.zeros_like(self.hu)
        return fill_padding(self.hu, self.padding) if self.padding.any() else self.hu

    @cached_property
    def noise_map(self) -> NoiseMap:
        return map_noise(self.filled, self.padding)

    def noise_in(self, versions: list[Floats], pixel_mm: float | Sequence[float] | None) -> list[float]:
        return soft_tissue_noise(versions, self.noise_map, checked_spacing(pixel_mm) or ASSUMED_MM)

    def padded(self, result: Floats) -> Floats:
        """The result, with the slice's own padding put back."""
        np.copyto(result, self.hu, where=self.padding)
        return result


def lc_nlm(
    hu: ArrayLike,
    *,
    method: str = "adaptive",
    strength: str = "medium",
    database: Database | None = None,
    padding: ArrayLike | None = None,
    pixel_mm: float | Sequence[float] | None = None,
    head: bool = False,
    patch_size: int | None = None,
    gamma: float | None = None,
    iterations: int | None = None,
    search: str | None = None,
) -> Floats:
    """Denoise a CT slice, or each slice of a volume, by locally-consistent non-local means. Return HU as float32.

    Each patch is matched with a clean one from a database, and the overlapping matches are blended. The border is
    mirrored, the cost is linear in the number of pixels, and one thread is used.

    Args:
        hu: A 2-D slice in Hounsfield units, or a 3-D volume with its slices along the first axis, of any real type.
        method: "paper" is the algorithm published as "Efficient Low-Dose CT Denoising by Locally-Consistent
            Non-Local Means (LC-NLM)". "adaptive" matches in units of the slice's own noise, and uses the blend to
            steer a Wiener filter that spares the frequencies of findings. It removes little at routine dose.
        strength: "low", "medium" or "high": the share of the noise removed, or the paper's 1, 2 or 4 iterations.
        database: The clean patches, from `load_database`; by default the built-in ones.
        padding: True outside the reconstructed field. Those pixels come back unchanged and affect no others.
            Padding at or below -1500 HU is recognised without a mask. A volume takes one slice's mask too.
        pixel_mm: The pixel spacing: one number, or as in DICOM, between rows and between columns. Without it, the
            adaptive method works as on 0.7 mm pixels. It returns a slice that `is_too_coarse` unchanged. The paper's
            method does not use the spacing.
        head: The slice is known to be of a head, where less noise counts as much. Most heads are recognised anyway.
        patch_size: Paper method only. Odd; by default the database's own, 5 for the built-in one.
        gamma: Paper method only. Its weights use h = patch_size × gamma; 18 by default.
        iterations: Paper method only. Overrides `strength`.
        search: Paper method only. "compiled", the default, or "flann": the paper's own search, which is far slower
            and needs the package pyflann-ibeis.

    Raises:
        ValueError: An argument is unusable, or `hu` looks like stored values; the message says which.
    """
    paper_options = patch_size, gamma, iterations, search
    run = _method(method, strength, database, pixel_mm, head, *paper_options)
    if method != "paper" and paper_options != (None, None, None, None):
        raise ValueError('patch_size, gamma, iterations and search belong to method="paper"; use strength instead')
    given = _array(hu)
    _refuse_stored_values(given)
    if given.ndim != 3:
        return _filtered(_Slice(*checked_slice(given, padding)), run)
    masks = [padding] * len(given) if padding is None or np.ndim(padding) == 2 else list(np.atleast_1d(padding))
    if len(masks) != len(given):
        raise ValueError(f"padding must have the shape {given.shape} or {given.shape[1:]}")
    result = np.empty(given.shape, np.float32)
    for index, mask in enumerate(masks):
        result[index] = _filtered(_Slice(*checked_slice(given[index], mask)), run)
    return result


def denoise_slice(
    hu: ArrayLike,
    *,
    method: str = "adaptive",
    strength: str = "medium",
    database: Database | None = None,
    padding: ArrayLike | None = None,
    pixel_mm: float | Sequence[float] | None = None,
    head: bool = False,
) -> Denoised:
    """`lc_nlm` for one slice, with the noise measured before and after."""
    source = _Slice(*checked_slice(hu, padding))
    result = _method(method, strength, database, pixel_mm, head)(source)
    before, after = source.noise_in([source.filled, result], pixel_mm)
    return Denoised(source.padded(result), before, after)


def estimate_noise(
    hu: ArrayLike, padding: ArrayLike | None = None, pixel_mm: float | Sequence[float] | None = None
) -> float:
    """The noise SD in HU, measured in the slice's uniform soft tissue; 0 if there is nothing to measure."""
    source = _Slice(*checked_slice(hu, padding))
    return source.noise_in([source.filled], pixel_mm)[0]


def checked_slice(hu: ArrayLike, padding: ArrayLike | None) -> tuple[Floats, Mask]:
    """A slice as float32, and all its padding, declared or not."""
    given = _array(hu)
    if given.ndim != 2 or not given.size:
        raise ValueError(f"hu must be a 2-D slice with at least one pixel; got shape {given.shape}")
    with np.errstate(over="ignore"):
        image = np.array(given, np.float32, order="C")
    outside = np.zeros(image.shape, bool) if padding is None else np.asarray(padding)
    if outside.shape != image.shape or outside.dtype != bool:
        raise ValueError(f"padding must be a bool array of shape {image.shape}; got {outside.dtype}, {outside.shape}")
    if not max(-image.min(), image.max()) <= LARGEST_HU and not ((np.abs(image) <= LARGEST_HU) | outside).all():
        raise ValueError("hu holds NaN, infinite or absurdly large values; if they are not image, mark them as padding")
    return image, np.ascontiguousarray(outside | undeclared_padding(image))


def checked_spacing(pixel_mm: float | Sequence[float] | None) -> Spacing | None:
    if pixel_mm is None:
        return None
    lowest, highest = PIXEL_RANGE_MM
    with suppress(TypeError, ValueError):
        down, across = np.broadcast_to(np.asarray(pixel_mm, float), 2).tolist()
        if lowest <= down <= highest and lowest <= across <= highest:
            return down, across
    raise ValueError(f"pixel_mm must be one or two lengths from {lowest:g} to {highest:g} mm; got {pixel_mm!r}")


def _array(hu: ArrayLike) -> NDArray[Any]:
    if hasattr(hu, "file_meta") or hasattr(hu, "PixelData"):
        raise ValueError("hu must be an array; for a DICOM data set, call quietscan.daemon.library.denoise_dataset")
    given = np.asarray(hu)
    if given.dtype.kind not in "iuf":
        raise ValueError(f"hu must hold real numbers; got {given.dtype}")
    return given


def _refuse_stored_values(given: NDArray[Any]) -> None:
    """An image in HU has no such mixture without air: it would be nearly all water and dense bone."""
    sample = given.ravel()[:: given.size // 10_000 + 1]
    sample = sample[sample > HIGHEST_PADDING_HU]
    if len(sample) and sample.min() > -300:
        air, tissue = (np.mean((sample >= low) & (sample <= high)) for low, high in (STORED_AIR, STORED_TISSUE))
        if min(air, tissue) > STORED_SHARE and tissue > 0.15:
            raise ValueError(
                "hu looks like stored values, with air near 0 and tissue near 1000; "
                "multiply by Rescale Slope and add Rescale Intercept first"
            )


def _method(
    method: str,
    strength: str,
    database: Database | None,
    pixel_mm: float | Sequence[float] | None,
    head: bool,
    patch_size: int | None = None,
    gamma: float | None = None,
    iterations: int | None = None,
    search: str | None = None,
) -> Callable[[_Slice], Floats]:
    """Check the choices, and return what filters a slice by them."""
    if method not in METHODS:
        raise ValueError(f"no method {method!r}; choose one of {', '.join(METHODS)}")
    if strength not in STRENGTHS:
        raise ValueError(f"no strength {strength!r}; choose one of {', '.join(STRENGTHS)}")
    if database is not None and database.method != method:
        raise ValueError(f'the database was built for the "{database.method}" method, not "{method}"')
    spacing = checked_spacing(pixel_mm)
    if method == "paper":
        rounds = PAPER_ITERATIONS[strength] if iterations is None else iterations
        return lambda source: paper.denoise(source.filled, database, patch_size, gamma, rounds, search)
    patches = database or load_database(None, method)
    return lambda source: adaptive.denoise(
        source.filled, source.padding, source.noise_map, spacing, head, patches, STRENGTHS[strength]
    )


def _filtered(source: _Slice, run: Callable[[_Slice], Floats]) -> Floats:
    return source.padded(run(source))
