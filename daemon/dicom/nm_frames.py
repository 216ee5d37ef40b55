"""Which frames of an NM object may be filtered together."""

from collections import defaultdict

from pydicom import Dataset

from .values import frame_count, integer, texts

# The frame vectors across which counts never mix, each with the attribute that says how many values it takes.
_APART = {
    "EnergyWindowVector": "NumberOfEnergyWindows",
    "DetectorVector": "NumberOfDetectors",
    "RotationVector": "NumberOfRotations",
    "RRIntervalVector": "NumberOfRRIntervals",
    "TimeSlotVector": "NumberOfTimeSlots",
    "PhaseVector": "NumberOfPhases",
    "TimeSliceVector": None,
}


def nm_type(dataset: Dataset) -> str:
    return "".join(texts(dataset, "ImageType")[2:3]).upper()


def stacks(dataset: Dataset) -> list[list[int]]:
    """Frame indices in groups: runs of consecutive TOMO views, and every other frame alone.

    Where the vectors are missing or contradict themselves, every frame stands alone, which is always safe.
    """
    count = frame_count(dataset)
    alone = [[frame] for frame in range(count)]
    views = texts(dataset, "AngularViewVector")
    if not nm_type(dataset).endswith("TOMO") or len(views) != count or not all(map(str.isdigit, views)):
        return alone
    vectors = []
    for keyword, total in _APART.items():
        vector = texts(dataset, keyword)
        if len(vector) == count:
            vectors.append(vector)
        elif vector or (total and integer(dataset, total) > 1):
            return alone
    orbits: dict[tuple[str, ...], dict[int, int]] = defaultdict(dict)
    for frame, view in enumerate(views):
        if orbits[tuple(vector[frame] for vector in vectors)].setdefault(int(view), frame) != frame:
            return alone
    runs: list[list[int]] = []
    for orbit in orbits.values():
        for position in sorted(orbit):
            if position - 1 not in orbit:
                runs.append([])
            runs[-1].append(orbit[position])
    return runs
