"""Decode, filter, derive: a worker's whole job for one object, for the node and the commands alike."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from quietscan.daemon.image.ct import slices
from quietscan.daemon.image.derive import Identity, derive
from quietscan.daemon.image.encoding import load, save, stored_frames, stored_range
from quietscan.daemon.image.fitness import FilterName, Unfit, unfit_dataset, unfit_header
from quietscan.daemon.image.header import read_header
from quietscan.daemon.image.job import Derived, Method, Settings
from quietscan.daemon.image.nm import stacks
from quietscan.filters import ct, nm

Filtered = tuple[NDArray[Any], Identity, float, float]  # stored values, and the noise before and after


def load_if_fit(path: Path, name: FilterName) -> Dataset | Unfit:
    header = read_header(path)
    if reason := unfit_header(header, name):
        return reason
    dataset = load(path, header=header)
    return unfit_dataset(dataset, name) or dataset


def denoise_file(source: Path, target: Path, settings: Settings) -> Derived | Unfit:
    """Write the derived image to `target`, or say why there is none."""
    dataset = load_if_fit(source, settings.filter)
    if isinstance(dataset, Unfit):
        return dataset
    filtered = _filter_ct(dataset, settings) if settings.filter == "lc-nlm" else _filter_nm(dataset, settings)
    if isinstance(filtered, Unfit):
        return filtered
    frames, identity, noise_before, noise_after = filtered
    derive(dataset, frames, identity)
    save(dataset, target)
    return Derived(str(dataset.SOPInstanceUID), str(dataset.file_meta.TransferSyntaxUID), noise_before, noise_after)


def warm_up() -> None:
    """Compile or load the default kernels, so that the first image is as quick as the rest."""
    counts = np.random.default_rng(0).poisson(50, (3, 64, 64)).astype(np.uint16)
    hu, padding = counts[0].astype(np.float32), np.eye(64, dtype=bool)
    ct.denoise_slice(
        hu, method="adaptive", strength="medium", database=patch_database(None, "adaptive"), padding=padding
    )
    for stack in (counts, counts[:1]):
        nm.whole_counts(nm.aar(stack), maximum=65535)


def patch_database(path: str | None, method: Method) -> ct.Database:
    return _loaded(path, method, Path(path).stat().st_mtime_ns if path else 0)


@lru_cache(maxsize=4)
def _loaded(path: str | None, method: Method, _modified: int) -> ct.Database:
    return ct.load_database(Path(path) if path else None, method)


def _filter_ct(dataset: Dataset, settings: Settings) -> Filtered:
    database = patch_database(settings.database, settings.method)
    frames, noise = [], []
    for source in slices(dataset):
        result = ct.denoise_slice(
            source.hu, method=settings.method, strength=settings.strength, database=database, padding=source.padding
        )
        if not np.isfinite(result.hu).all():
            raise ArithmeticError("LC-NLM returned values that are not finite")
        frames.append(source.restored(result.hu))
        noise.append((result.noise_before_hu, result.noise_after_hu))
    before, after = np.mean(noise, axis=0).tolist()
    identity = Identity("lc-nlm", settings.method, ct.ALGORITHM_VERSION, settings.strength, database.digest)
    return np.stack(frames), identity, before, after


def filtered_counts(dataset: Dataset, counts: NDArray[Any], method: Method) -> NDArray[Any]:
    """The whole counts that go into the derived image, for frames laid out as in `dataset`."""
    frames = np.empty_like(counts)
    for stack in stacks(dataset):
        frames[stack] = nm.whole_counts(nm.aar(counts[stack], method=method), maximum=stored_range(dataset)[1])
    return frames


def _filter_nm(dataset: Dataset, settings: Settings) -> Filtered | Unfit:
    counts = stored_frames(dataset)
    if counts.min() < 0:
        return Unfit.OTHER_UNITS
    frames = filtered_counts(dataset, counts, settings.method)
    return frames, Identity("aar", settings.method, nm.ALGORITHM_VERSION), _roughness(counts), _roughness(frames)


def _roughness(frames: NDArray[Any]) -> float:
    """Pixel-to-pixel SD as a percentage of the mean count, both weighted by counts, from up to 16 frames."""
    sample = frames[:: -(-len(frames) // 16)].astype(np.float64)
    corners = sample[:, :-1, :-1], sample[:, 1:, 1:], sample[:, 1:, :-1], sample[:, :-1, 1:]
    level = sum(corners) / 4
    detail = (corners[0] + corners[1] - corners[2] - corners[3]) / 2  # blind to slopes, with unit gain for noise
    return float(100 * np.sqrt(np.sum(level * detail**2) / np.sum(level**3))) if np.any(level) else 0.0
