"""What a worker is asked to do with an image, and what it answers."""

from dataclasses import dataclass
from typing import Literal

from quietscan.daemon.image.fitness import FilterName

Method = Literal["adaptive", "paper"]
Strength = Literal["low", "medium", "high"]


@dataclass(frozen=True)
class Settings:
    filter: FilterName
    method: Method = "adaptive"
    strength: Strength = "medium"  # LC-NLM only
    database: str | None = None  # LC-NLM only: a path, or None for the built-in one


@dataclass(frozen=True)
class Derived:
    sop_instance: str
    syntax: str
    noise_before: float  # SD in HU for CT; in counts, as a percentage of the mean, for NM
    noise_after: float
