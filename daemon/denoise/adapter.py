"""The contract between the node and a filter."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from pydicom import Dataset

from ..dicom.header import Header
from .eligibility import SkipReason, skip_any_image
from .identity import Identity
from .job import NO_DOSE, Dose, Settings


@dataclass(frozen=True)
class Filtered:
    frames: NDArray[Any]  # stored values
    identity: Identity
    noise_before: float
    noise_after: float
    caveat: str = (
        ""  # why it was filtered more gently than usual: a short ASCII clause that names the attribute at fault
    )
    dose: Dose = NO_DOSE


@dataclass(frozen=True)
class NoiseMeasure:
    metric: str
    meaning: str
    unit: str  # as written after a number


@dataclass(frozen=True)
class Adapter:
    """The node's own process loads every adapter, so one imports its filter only inside `run` and `warm_up`."""

    name: str  # in config.yaml, metrics and the spool
    classes: tuple[str, ...]
    options: tuple[str, ...]  # the keys of a rule that mean something to it
    max_frame_pixels: int
    noise: NoiseMeasure
    skip_by_header: Callable[[Dataset], SkipReason | None]  # given the top-level attributes, as the object arrives
    skip_by_dataset: Callable[[Dataset], SkipReason | None]  # given the sequences too, in a worker
    run: Callable[[Dataset, Settings], Filtered | SkipReason]
    warm_up: Callable[[], None]  # compile or load the default kernels

    def skip_reason(self, header: Header) -> SkipReason | None:
        """What the top-level attributes can tell. The worker has the last word."""
        return skip_any_image(header, self.classes, self.max_frame_pixels) or self.skip_by_header(header.attributes)
