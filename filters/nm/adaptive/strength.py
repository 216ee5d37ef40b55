"""What `strength` changes."""

from typing import Literal, NamedTuple

Strength = Literal["low", "medium", "high"]


class Tuning(NamedTuple):
    # The model takes the noise's variance to be this many times what it is. Below 1, it keeps more faint structure.
    noise_factor: float
    static_noise_factor: float  # lower, since no sum of frames can tell a static image's faint structure from noise
    margin_sd: float  # added to what the prediction must have lost of a structure before it is restored
    bandwidth: float  # multiplies the frequencies below which nothing is removed
    residual_share: float  # of all that was removed, this much is returned


TUNINGS: dict[Strength, Tuning] = {
    "low": Tuning(1.0, 0.11, 0.0, 1.0, 0.4),
    "medium": Tuning(1.0, 0.11, 0.0, 1.0, 0.0),
    "high": Tuning(1.5, 1.0, 0.8, 0.7, 0.0),
}
