"""What `strength` changes."""

from typing import Literal, NamedTuple

Strength = Literal["low", "medium", "high"]


class Tuning(NamedTuple):
    widening: float  # the width of the band's spot, as a multiple of the smallest finding's
    # Of what is removed above the band, these shares are returned.
    image_floor: float
    frame_floor: float  # lower: in a short frame or a gate, single counts would show as specks
    spect_floor: float  # higher, since a SPECT's band is narrow


TUNINGS: dict[Strength, Tuning] = {
    "low": Tuning(1.05, 0.4, 0.3, 0.6),
    "medium": Tuning(1.05, 0.07, 0.0, 0.35),
    "high": Tuning(1.3, 0.07, 0.0, 0.2),
}
