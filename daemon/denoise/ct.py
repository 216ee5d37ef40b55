"""The adapter for the CT filter, `lc-nlm`."""

from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydicom import Dataset, uid

from ..dicom.ct_slices import ENHANCED_CT, slices
from .adapter import Adapter, Filtered, NoiseMeasure
from .ct_eligibility import skip_by_dataset, skip_by_header
from .identity import Identity
from .job import Method, Settings

if TYPE_CHECKING:
    from quietscan.filters.ct import Database


def patch_database(path: str | None, method: Method) -> "Database":
    return _loaded(path, method, Path(path).stat().st_mtime_ns if path else 0)


@lru_cache(maxsize=4)
def _loaded(path: str | None, method: Method, _modified: int) -> "Database":
    from quietscan.filters.ct import load_database

    return load_database(Path(path) if path else None, method)


def _run(dataset: Dataset, settings: Settings) -> Filtered:
    from quietscan.filters.ct import ALGORITHM_VERSION, denoise_slice

    database = patch_database(settings.database, settings.method)
    frames, noise = [], []
    for source in slices(dataset):
        result = denoise_slice(
            source.hu, method=settings.method, strength=settings.strength, database=database, padding=source.padding
        )
        if not np.isfinite(result.hu).all():
            raise ArithmeticError("LC-NLM returned values that are not finite")
        frames.append(source.restored(result.hu))
        noise.append((result.noise_before_hu, result.noise_after_hu))
    identity = Identity(ADAPTER.name, settings.method, ALGORITHM_VERSION, settings.strength, database.digest)
    return Filtered(np.stack(frames), identity, *np.mean(noise, axis=0).tolist())


def _warm_up() -> None:
    from quietscan.filters.ct import denoise_slice

    hu = np.random.default_rng(0).normal(50, 7, (64, 64)).astype(np.float32)
    denoise_slice(hu, database=patch_database(None, "adaptive"), padding=np.eye(64, dtype=bool))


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
