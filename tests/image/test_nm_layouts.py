"""Which NM frames may inform each other."""

import numpy as np
import pydicom
import pytest

from quietscan.daemon.denoise.job import Settings
from quietscan.daemon.denoise.pipeline import denoise_file
from rig.catalogue import nm_layout, write

LAYOUTS = [
    ("STATIC", {"EnergyWindow": 1, "Detector": 1}),
    ("STATIC", {"EnergyWindow": 2, "Detector": 2}),
    ("WHOLE BODY", {"EnergyWindow": 1, "Detector": 2}),
    ("DYNAMIC", {"EnergyWindow": 1, "Detector": 2, "Phase": 2, "TimeSlice": 4}),
    ("GATED", {"EnergyWindow": 1, "Detector": 1, "RRInterval": 2, "TimeSlot": 4}),
    ("TOMO", {"EnergyWindow": 2, "Detector": 2, "Rotation": 2, "AngularView": 5}),
    ("GATED TOMO", {"EnergyWindow": 1, "Detector": 2, "Rotation": 1, "RRInterval": 1, "TimeSlot": 3, "AngularView": 5}),
    ("TOMO", {"AngularView": 5, "EnergyWindow": 2, "Detector": 2}),  # interleaved
]


def filtered(folder, dataset):
    denoise_file(write(dataset, folder / "in.dcm"), folder / "out.dcm", Settings("aar"))
    result = pydicom.dcmread(folder / "out.dcm")
    assert result.NumberOfFrames == dataset.NumberOfFrames and "RescaleSlope" not in result
    return result.pixel_array.reshape(-1, result.Rows, result.Columns).astype(int)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.int16])
@pytest.mark.parametrize(("kind", "axes"), LAYOUTS)
def test_a_marker_in_one_frame_reaches_only_views_of_the_same_orbit(tmp_path, kind, axes, dtype):
    shape = list(axes.values())
    counts = np.random.default_rng(1).poisson(30, (np.prod(shape), 33, 31)).astype(dtype)
    marked, frame = counts.copy(), len(counts) // 2
    marked[frame, 10:18, 10:18] += 25
    plain, with_marker = (filtered(tmp_path, nm_layout(kind, frames, **axes)) for frames in (counts, marked))
    assert np.array_equal(with_marker.sum(axis=(1, 2)), marked.sum(axis=(1, 2)))
    assert plain.std() < 0.6 * counts.std()
    touched = np.flatnonzero((plain != with_marker).any(axis=(1, 2)))
    positions = np.array(np.unravel_index(touched, shape))
    varying = {axis for axis, values in zip(axes, positions, strict=True) if len(set(values)) > 1}
    assert frame in touched and varying <= {"AngularView", "Detector"}


def test_saturated_8_bit_frames_keep_their_counts_and_empty_frames_stay_empty(tmp_path):
    counts = np.random.default_rng(2).poisson(250, (4, 32, 32)).clip(0, 255).astype(np.uint8)
    counts[2] = 0
    result = filtered(tmp_path, nm_layout("TOMO", counts, EnergyWindow=1, Detector=1, AngularView=4))
    assert np.array_equal(result.sum(axis=(1, 2)), counts.sum(axis=(1, 2))) and result[[0, 1, 3]].min() > 200
