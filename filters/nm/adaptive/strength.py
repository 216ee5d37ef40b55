"""What `strength` changes."""

from typing import Literal, NamedTuple

Strength = Literal["low", "medium", "high"]


class Tuning(NamedTuple):
    widening: float  # the width of the band's spot, as a multiple of the smallest finding's
    # Of what is removed above the band, these shares are returned.
    floor: float
    spect_floor: float  # higher, since a SPECT's band is narrow


TUNINGS: dict[Strength, Tuning] = {
    "low": Tuning(1.05, 0.35, 0.6),
    "medium": Tuning(1.05, 0.0, 0.3),
    "high": Tuning(1.3, 0.0, 0.2),
}
