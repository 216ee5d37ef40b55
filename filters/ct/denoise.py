"""The CT filter's front door: check the arguments, hide the padding, run a method."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .adaptive import method as adaptive
from .adaptive.strength import STRENGTHS
from .arrays import Floats, Mask
from .database import METHODS, Database, load_database
from .noise import soft_tissue_noise
from .padding import fill_padding, undeclared_padding
from .paper import method as paper

# Part of every derived image's UID: raise it whenever the same input and database would give other pixels.
ALGORITHM_VERSION = 2

PAPER_ITERATIONS = {"low": 1, "medium": 2, "high": 4}
LARGEST_HU = 1e7


@dataclass(frozen=True)
class Denoised:
    """A filtered slice, with the noise SD in its soft tissue before and after."""

    hu: Floats
    noise_before_hu: float
    noise_after_hu: float


def lc_nlm(
    hu: ArrayLike,
    *,
    method: str = "adaptive",
    strength: str = "medium",
    database: Database | None = None,
    padding: ArrayLike | None = None,
    patch_size: int | None = None,
    gamma: float | None = None,
    iterations: int | None = None,
    search: str | None = None,
) -> Floats:
    """Denoise one CT slice, and return it in HU as float32.

    The default method is a learned filter that descends from locally-consistent non-local means (LC-NLM). A small
    neural network, trained on simulated scans, estimates the noise in each patch, and a share of that is subtracted:
    little at routine dose, and most in a noisy slice. It searches no database of patches; the "paper" method does.
    The border is mirrored, the cost is linear in the number of pixels, and one thread is used.

    Args:
        hu: A 2-D slice in Hounsfield units, of any real type.
        method: "paper" is the algorithm published as "Efficient Low-Dose CT Denoising by Locally-Consistent
            Non-Local Means (LC-NLM)". "adaptive" is the learned filter, which keeps small findings better.
        strength: "low", "medium" or "high": the share of the noise removed, or the paper's 1, 2 or 4 iterations.
        database: The network's weights or the paper's patches, from `load_database`; by default the built-in ones.
        padding: True outside the reconstructed field. Those pixels come back unchanged and affect no others.
            Padding at or below -1500 HU is recognised without a mask.
        patch_size: Paper method only. Odd; by default the database's own, 5 for the built-in one.
        gamma: Paper method only. Its weights use h = patch_size × gamma; 18 by default.
        iterations: Paper method only. Overrides `strength`.
        search: Paper method only. "compiled", the default, or "flann": the paper's own search, which is far slower
            and needs the package pyflann-ibeis.

    Raises:
        ValueError: An argument is unusable; the message says which.
    """
    _check_choices(method, strength, database)
    if method != "paper" and (patch_size, gamma, iterations, search) != (None, None, None, None):
        raise ValueError('patch_size, gamma, iterations and search belong to method="paper"; use strength instead')
    image, outside = checked_slice(hu, padding)
    return _filtered(image, outside, method, strength, database, patch_size, gamma, iterations, search)


def denoise_slice(
    hu: ArrayLike,
    *,
    method: str = "adaptive",
    strength: str = "medium",
    database: Database | None = None,
    padding: ArrayLike | None = None,
) -> Denoised:
    """`lc_nlm`, with the noise measured before and after."""
    image, outside = checked_slice(hu, padding)
    _check_choices(method, strength, database)
    result = _filtered(image, outside, method, strength, database)
    return Denoised(result, soft_tissue_noise(image, outside), soft_tissue_noise(result, outside))


def estimate_noise(hu: ArrayLike, padding: ArrayLike | None = None) -> float:
    """The noise SD in HU, measured in the slice's uniform soft tissue; 0 if there is nothing to measure."""
    return soft_tissue_noise(*checked_slice(hu, padding))


def checked_slice(hu: ArrayLike, padding: ArrayLike | None) -> tuple[Floats, Mask]:
    """A slice as float32, and all its padding, declared or not."""
    given = np.asarray(hu)
    if given.ndim != 2 or not given.size:
        raise ValueError(f"hu must be one 2-D slice with at least one pixel; got shape {given.shape}")
    if given.dtype.kind not in "iuf":
        raise ValueError(f"hu must hold real numbers; got {given.dtype}")
    with np.errstate(over="ignore"):
        image = np.array(given, np.float32, order="C")
    outside = np.zeros(image.shape, bool) if padding is None else np.asarray(padding)
    if outside.shape != image.shape or outside.dtype != bool:
        raise ValueError(f"padding must be a bool array of shape {image.shape}; got {outside.dtype}, {outside.shape}")
    if not ((np.abs(image) <= LARGEST_HU) | outside).all():
        raise ValueError("hu holds NaN, infinite or absurdly large values; if they are not image, mark them as padding")
    return image, np.ascontiguousarray(outside | undeclared_padding(image))


def _check_choices(method: str, strength: str, database: Database | None) -> None:
    if method not in METHODS:
        raise ValueError(f"no method {method!r}; choose one of {', '.join(METHODS)}")
    if strength not in STRENGTHS:
        raise ValueError(f"no strength {strength!r}; choose one of {', '.join(STRENGTHS)}")
    if database is not None and database.method != method:
        raise ValueError(f'the database was built for the "{database.method}" method, not "{method}"')


def _filtered(
    image: Floats,
    outside: Mask,
    method: str,
    strength: str,
    database: Database | None,
    patch_size: int | None = None,
    gamma: float | None = None,
    iterations: int | None = None,
    search: str | None = None,
) -> Floats:
    if outside.all():
        return image
    filled = fill_padding(image, outside) if outside.any() else image

    if method == "paper":
        iterations = PAPER_ITERATIONS[strength] if iterations is None else iterations
        result = paper.denoise(filled, database, patch_size, gamma, iterations, search)
    else:
        result = adaptive.denoise(filled, outside, database or load_database(None, method), STRENGTHS[strength])
    np.copyto(result, image, where=outside)
    return result
