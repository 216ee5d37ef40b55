"""Telling a slice of a phantom from a slice of a patient, by the pixels alone.

A phantom is made, not grown. Most of it is one material with no texture but noise, and that material's outline is
symmetric about its centre, as a circle, an ellipse or a box is. A brain or a liver can come near one of the two.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..arrays import Floats, Mask
from .tissues import filled, largest
from .types import Curve, Image

SMOOTHING_MM = 1.5
LEAST_DIAMETER_MM = 60
_MOST_SHADING_HU = 20
_LEAST_OF_BODY, _LEAST_OF_OUTLINE = 0.4, 0.6  # shares of area
_MOST_ASYMMETRY = 0.006  # of the radius
_MOST_TEXTURE_HU, _MOST_TEXTURE_OF_NOISE = 0.6, 0.25  # these two add


@dataclass(frozen=True)
class Section:
    """A body of one main material, in one slice."""

    outline: Mask  # the main material, and all that it encloses
    features: Mask  # where it differs from that material by more than noise or shading does
    centre: tuple[float, float]
    diameter_mm: float  # of a circle with the area of the whole body, housing included
    level_hu: float
    cupping: Curve  # the weights of `surface`
    is_geometric: bool  # symmetric and untextured. Artefacts and a module's ends spoil this in some slices.

    @property
    def surface(self) -> Floats:
        """The material's HU at each pixel."""
        return _surface(self.cupping, self.outline.shape, self.centre)


def robust_sd(values: Image) -> float:
    return float(1.4826 * np.median(np.abs(values - np.median(values))))


def smoothing_pixels(spacing_mm: float) -> float:
    return max(SMOOTHING_MM / spacing_mm, 1.2)


def phantom_section(hu: Image, spacing_mm: float) -> Section | None:
    """None unless the slice shows a geometric phantom. An anthropomorphic one counts as a patient."""
    section = section_of(hu, spacing_mm)
    return section if section and section.is_geometric else None


def section_of(hu: Image, spacing_mm: float) -> Section | None:
    """For a slice of what is known to be a phantom. None if no one material fills most of a body."""
    if min(hu.shape) * spacing_mm < LEAST_DIAMETER_MM or min(hu.shape) < 32:
        return None
    image = np.clip(np.asarray(hu, np.float32), -1024, 3071)
    smooth = ndimage.gaussian_filter(image, smoothing_pixels(spacing_mm))
    body = largest(filled(smooth > -500))
    least_pixels = max(np.pi / 4 * (LEAST_DIAMETER_MM / spacing_mm) ** 2, _LEAST_OF_BODY * body.sum())
    solid = body & (smooth > -300)
    if solid.sum() < _LEAST_OF_OUTLINE * least_pixels:
        return None
    noise_hu = robust_sd((image - smooth)[solid])
    tolerance = 15 + 0.6 * noise_hu
    diameter_mm, first = float(np.sqrt(4 / np.pi * body.sum()) * spacing_mm), None
    for level in _common_levels(smooth[solid], tolerance):
        material = largest(body & (np.abs(smooth - level) < tolerance))
        if material.sum() < 0.4 * least_pixels:
            continue
        centre = ndimage.center_of_mass(filled(material))
        residual = smooth - _surface(_cupping(smooth, material, centre), smooth.shape, centre)
        material = largest(body & (np.abs(residual) < tolerance) & (np.abs(smooth - level) < 3 * tolerance))
        outline = filled(material)
        if outline.sum() < least_pixels or material.sum() < _LEAST_OF_OUTLINE * outline.sum():
            continue
        centre = ndimage.center_of_mass(outline)
        cupping = _cupping(smooth, material, centre)
        residual = smooth - _surface(cupping, smooth.shape, centre)
        is_geometric = (
            _asymmetry(outline, centre) <= _MOST_ASYMMETRY
            and _texture_hu(residual, material, spacing_mm) <= _MOST_TEXTURE_HU + _MOST_TEXTURE_OF_NOISE * noise_hu
        )
        features = np.abs(residual) > max(5 * robust_sd(residual[outline][::7]), _MOST_SHADING_HU)
        level_hu = float(np.median(smooth[material]))
        section = Section(outline, features, centre, diameter_mm, level_hu, cupping, is_geometric)
        if is_geometric:
            return section
        first = first or section
    return first


def _common_levels(values: Image, tolerance: float) -> list[float]:
    """The two commonest: a phantom's housing can be larger than the module in it."""
    counts = ndimage.gaussian_filter1d(np.bincount((values + 300).astype(int)).astype(float), 3, mode="constant")
    first = int(counts.argmax())
    counts[max(first - int(tolerance), 0) : first + int(tolerance) + 1] = 0
    return [first - 299.5, int(counts.argmax()) - 299.5]


def _terms(shape: tuple[int, ...], centre: tuple[float, float]) -> list[Image]:
    """A quadratic and a fourth-order bowl."""
    y, x = (((np.arange(n) - at) / max(shape)).astype(np.float32) for n, at in zip(shape, centre, strict=True))
    y = y[:, None]
    return [np.broadcast_to(term, shape) for term in (1, y, x, y * y, x * y, x * x, (y * y + x * x) ** 2)]


def _surface(cupping: Curve, shape: tuple[int, ...], centre: tuple[float, float]) -> Floats:
    terms = zip(cupping, _terms(shape, centre), strict=True)
    return np.asarray(sum(float(weight) * term for weight, term in terms), np.float32)


def _cupping(smooth: Floats, material: Mask, centre: tuple[float, float]) -> Curve:
    """Fitted to the material without its faint inserts and its edges."""
    places = np.unravel_index(np.flatnonzero(material)[:: material.sum() // 5000 + 1], smooth.shape)
    design, values = np.stack([term[places] for term in _terms(smooth.shape, centre)], axis=1), smooth[places]
    residual = values - np.median(values)
    for _ in range(5):
        used = np.abs(residual - np.median(residual)) <= 3 * robust_sd(residual) + 0.1
        weights = np.linalg.lstsq(design[used], values[used])[0]
        residual = values - design @ weights
    return np.asarray(weights)


def _asymmetry(outline: Mask, centre: tuple[float, float]) -> float:
    """The typical difference between opposite radii, as a share of the radius, whatever the centre's error.

    Directions in which the field of view cuts the outline are left out, unless nearly all of them are cut.
    """
    angles, steps = np.arange(180) * np.pi / 90, np.arange(0, np.hypot(*outline.shape) / 1.5, 0.5)
    rays = np.stack([np.sin(angles), np.cos(angles)])
    along = ndimage.map_coordinates(
        outline.astype(np.float32), rays[..., None] * steps + np.reshape(centre, (2, 1, 1)), order=1
    )
    radii = 0.5 * along.sum(axis=1)
    ends = rays * (radii + 2) + np.reshape(centre, (2, 1))
    whole = ((ends > 0) & (ends < np.reshape(outline.shape, (2, 1)) - 1)).all(axis=0).reshape(2, 90).all(axis=0)
    used = whole if whole.sum() >= 20 else np.ones(90, bool)
    difference, design = (radii[:90] - radii[90:])[used], rays.T[:90][used]
    residual = np.zeros_like(difference)
    for _ in range(5):  # an air bubble or the couch spoils a few directions
        kept = np.abs(residual) <= np.percentile(np.abs(residual), 70)
        residual = difference - design @ np.linalg.lstsq(design[kept], difference[kept])[0]
    return float(max(np.percentile(np.abs(residual), 70) - 0.5, 0) / radii.mean())


def _texture_hu(residual: Floats, material: Mask, spacing_mm: float) -> float:
    """The SD of the material at a scale of about 6 mm, where noise is weak and anatomy is not."""
    width = 2 * smoothing_pixels(spacing_mm)
    weight = ndimage.gaussian_filter(material.astype(np.float32), width)
    coarse = ndimage.gaussian_filter(residual * material, width)
    return robust_sd(coarse[weight > 0.99]) if (weight > 0.99).any() else np.inf
