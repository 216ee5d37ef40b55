"""How the frames of an NM object belong together, from its frame vectors."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.datadict import dictionary_description

from .nm_orbit import UnknownOrbitError, view_angles
from .values import frame_count, integer, items, number, numbers, texts

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
Kind = Literal["static", "dynamic", "gated", "tomo", "unknown"]

# Each frame vector, with the attribute that says how many values it takes.
_VECTORS = {
    "window": ("EnergyWindowVector", "NumberOfEnergyWindows"),
    "head": ("DetectorVector", "NumberOfDetectors"),
    "rotation": ("RotationVector", "NumberOfRotations"),
    "interval": ("RRIntervalVector", "NumberOfRRIntervals"),
    "gate": ("TimeSlotVector", "NumberOfTimeSlots"),
    "phase": ("PhaseVector", "NumberOfPhases"),
    "time": ("TimeSliceVector", None),
    "view": ("AngularViewVector", None),
}
# For each acquisition: its kind of stack, the vectors that order a stack in time, and those that order its views.
_ORDERS: dict[str, tuple[Kind, tuple[str, ...], tuple[str, ...]]] = {
    "STATIC": ("static", (), ()),
    "WHOLE BODY": ("static", (), ()),
    "DYNAMIC": ("dynamic", ("phase", "time"), ()),
    "GATED": ("gated", ("gate",), ()),
    "TOMO": ("tomo", ("gate",), ("head", "view")),
    "GATED TOMO": ("tomo", ("gate",), ("head", "view")),
}
ACQUISITIONS = tuple(_ORDERS)


@dataclass(frozen=True)
class Stack:
    """Frames that a reader sums or reconstructs together. They share an energy window.

    `frames` indexes the object's frames, as (times, views). The times are a dynamic study's frames or a gated study's
    gates, in order; the views are those of a SPECT rotation, head by head. An unused axis has length 1.
    A frame whose place the vectors do not tell is a stack of its own, of the kind "unknown".
    """

    kind: Kind
    frames: Indices
    window: int = 1
    heads: tuple[int, ...] = (1,)
    phases: Indices | None = None  # dynamic: each time's phase, from 1
    starts_s: Floats | None = None  # dynamic, if the header gives every phase's frame duration
    durations_s: Floats | None = None
    angles_deg: Floats | None = None  # tomo, if the header gives a consistent parallel-hole orbit
    fault: str = ""  # why the kind is "unknown", or a tomo has no angles


def nm_type(dataset: Dataset) -> str:
    return "".join(texts(dataset, "ImageType")[2:3]).upper()


def read_layout(dataset: Dataset) -> list[Stack]:
    """The object's stacks. Every frame is in exactly one."""
    count = frame_count(dataset)
    kind, time_axes, view_axes = _ORDERS.get(nm_type(dataset), ("unknown", (), ()))
    vectors, fault = _vectors(dataset)
    if kind == "static":  # each frame stands alone, so the vectors only name it
        windows, detectors = vectors["window"], vectors["head"]
        return [Stack(kind, np.array([[n]]), int(windows[n]), (int(detectors[n]),)) for n in range(count)]
    if kind == "unknown":
        fault = "Image Type names no acquisition"
    if fault or _ranks(vectors, tuple(_VECTORS)).max() + 1 < count:
        return list(
            _unknown(np.arange(count), fault or f"{_named(view_axes or time_axes)} is missing or repeats a frame")
        )
    apart = _ranks(vectors, tuple(name for name in _VECTORS if name not in time_axes + view_axes))
    stacks: list[Stack] = []
    for members in np.split(np.argsort(apart, kind="stable"), np.cumsum(np.bincount(apart))[:-1]):
        own = {name: vector[members] for name, vector in vectors.items()}
        times, views = _ranks(own, time_axes), _ranks(own, view_axes)
        window, heads = int(own["window"][0]), tuple(np.unique(own["head"]).tolist())
        if (times.max() + 1) * (views.max() + 1) != len(members):  # some gate lacks some view
            stacks += _unknown(members, "Time Slot Vector does not give every gate every view", window)
            continue
        frames = members[np.lexsort((views, times))].reshape(times.max() + 1, -1)
        if kind == "dynamic":
            phases = vectors["phase"][frames[:, 0]]
            stacks.append(Stack(kind, frames, window, heads, phases, *_timing(dataset, phases)))
        elif kind == "tomo":
            places = int(own["rotation"][0]), vectors["head"][frames[0]], vectors["view"][frames[0]]
            try:
                stacks.append(Stack(kind, frames, window, heads, angles_deg=view_angles(dataset, *places)))
            except UnknownOrbitError as error:
                stacks.append(Stack(kind, frames, window, heads, fault=str(error)))
        else:
            stacks.append(Stack(kind, frames, window, heads))
    return stacks


def _vectors(dataset: Dataset) -> tuple[dict[str, Indices], str]:
    """Every vector's value for each frame, and what is wrong if one cannot be read. That one is all 1, as if unused."""
    count, vectors, fault = frame_count(dataset), {}, ""
    for name, (keyword, total) in _VECTORS.items():
        values = numbers(dataset, keyword)
        if len(values) != count and (texts(dataset, keyword) or (total and integer(dataset, total) > 1)):
            fault = f"{_named((name,))} does not have a value for each frame"
        vectors[name] = np.clip(values if len(values) == count else [1] * count, 0, 2**31).astype(np.int64)
    return vectors, fault


def _ranks(vectors: dict[str, Indices], names: tuple[str, ...]) -> Indices:
    """For each frame, the rank of its values among all the combinations that occur."""
    columns = [np.zeros_like(vectors["window"]), *(vectors[name] for name in names)]
    return np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)[1].ravel()


def _named(axes: tuple[str, ...]) -> str:
    return " or ".join(dictionary_description(_VECTORS[axis][0]) for axis in axes)


def _unknown(frames: Indices, fault: str, window: int = 1) -> Iterator[Stack]:
    return (Stack("unknown", np.array([[frame]]), window, fault=fault) for frame in frames)


def _timing(dataset: Dataset, phases: Indices) -> tuple[Floats, Floats] | tuple[None, None]:
    """When each frame starts, and how long it lasts."""
    described = dict(enumerate(items(dataset, "PhaseInformationSequence"), start=1))
    starts_s, durations_s, clock_s = [], [], 0.0
    for phase, count in zip(*np.unique(phases, return_counts=True), strict=True):
        item = described.get(int(phase), Dataset())
        duration_s, delay_s, pause_s = (
            (number(item, keyword) or 0) / 1000
            for keyword in ("ActualFrameDuration", "PhaseDelay", "PauseBetweenFrames")
        )
        if duration_s <= 0:
            return None, None
        starts_s += [clock_s + delay_s + frame * (duration_s + pause_s) for frame in range(count)]
        durations_s += [duration_s] * count
        clock_s = starts_s[-1] + duration_s
    return np.array(starts_s), np.array(durations_s)
