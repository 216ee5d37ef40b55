"""What `strength` changes."""

from typing import Literal, NamedTuple

Strength = Literal["low", "medium", "high"]


class Tuning(NamedTuple):
    # The model takes the noise's variance to be this many times what it is. Below 1, it keeps more faint structure.
    noise_factor: float
    widening: float  # multiplies the width of the smallest finding that is protected
    floor: float  # the share that is returned of whatever else was removed
    spect_floor: float  # higher, since a reconstruction amplifies the finest detail


TUNINGS: dict[Strength, Tuning] = {
    "low": Tuning(0.4, 1.08, 0.4, 0.6),
    "medium": Tuning(0.4, 1.08, 0.08, 0.35),
    "high": Tuning(1.0, 1.3, 0.0, 0.2),
}
