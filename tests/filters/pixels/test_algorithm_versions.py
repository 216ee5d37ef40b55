"""One identity always means the same pixels: a filter's output and databases change only with its ALGORITHM_VERSION.

Each recording holds simulated inputs, what the filter made of them, and the digests of its built-in databases.
After raising a version, make its recording by running this file with `PYTHONPATH=tests`.
"""

import itertools
from pathlib import Path

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from quietscan.cli.demo.simulated import ct_image, tomo_image
from quietscan.daemon.denoise.job import ALGORITHM_VERSIONS, Settings
from quietscan.daemon.denoise.table import FILTERS
from quietscan.filters import ct, nm
from rig.catalogue import changed, nm_layout

VERSIONS = {"lc-nlm": ct.ALGORITHM_VERSION, "aar": nm.ALGORITHM_VERSION}
SETTINGS = [*itertools.product(["adaptive"], ["low", "medium", "high"]), ("paper", "medium")]
# Another CPU sums in another order, which tips a value that lies on a half. A change of 0.01 HU moves twice as many.
TIPPED_SHARE = 0.005

DATASETS = {
    "noisy body": lambda hu: ct_image(hu, "Body", 1),
    "routine body": lambda hu: ct_image(hu, "Body", 1),
    "routine head": lambda hu: changed(ct_image(hu, "Head", 1), BodyPartExamined="HEAD"),
    "small pixels": lambda hu: changed(ct_image(hu, "Limb", 1), PixelSpacing=[0.45, 0.45]),
    "static": lambda counts: changed(nm_layout("STATIC", counts, Detector=1), PixelSpacing=[2.4, 2.4]),
    "dynamic": lambda counts: nm_layout("DYNAMIC", counts, Phase=1, TimeSlice=len(counts)),
    "gated": lambda counts: changed(nm_layout("GATED", counts, TimeSlot=len(counts)), PixelSpacing=[4, 4]),
    "spect": lambda counts: changed(tomo_image(counts, "Tomo"), PixelSpacing=[3.3, 3.3]),
}


def simulated_inputs(name):
    rng, (rows, columns) = np.random.default_rng(0), np.indices((96, 96)) - 48

    def spot(row, column, width):
        return np.exp(-((rows - row) ** 2 + (columns - column) ** 2) / (2 * width**2))

    def scan(wall_hu, lung_hu, noise_hu):
        radius = np.hypot(rows, columns)
        clean = np.select([np.hypot(rows, columns - 17) < 15, radius < 38, radius < 43], [lung_hu, 40, wall_hu], -1000)
        clean = clean + 200 * spot(-10, -15, 1) + 120 * spot(0, 17, 1) + 50 * (rows == 12) * (radius < 30)
        noise = gaussian_filter(rng.normal(size=clean.shape), 0.7)
        return np.rint(gaussian_filter(clean, 0.6) + noise_hu * noise / noise.std()).clip(-1024).astype(np.int16)

    def counts(means):
        return rng.poisson(np.asarray(means)[:, ::3, ::3]).astype(np.uint16)

    if name == "lc-nlm":
        return {
            "noisy body": scan(600, -850, 30),
            "routine body": scan(-90, -850, 15),
            "routine head": scan(1200, 5, 6),
            "small pixels": scan(900, 150, 50),
        }
    body, turns = spot(0, 0, 25), np.linspace(0, 2 * np.pi, 16, endpoint=False)
    return {
        "static": counts([60 * body + 40 * spot(9, 12, 4)]),
        "dynamic": counts([6 * body + 6 * (frame > 7) * spot(9, 12, 4) for frame in range(16)]),
        "gated": counts([20 * body + 30 * spot(0, 0, 8 + 2 * np.cos(turn)) for turn in turns[::2]]),
        "spect": counts([20 * body + 15 * spot(6, 20 * np.cos(turn), 4) for turn in turns]),
    }


def outputs(name, inputs):
    """What the filter adds to each input, which takes less room than the result."""
    made = {}
    for (kind, pixels), (method, strength) in itertools.product(inputs.items(), SETTINGS):
        dataset = DATASETS[kind](pixels)
        filtered = FILTERS[name].run(dataset, Settings(name, method, strength))
        assert filtered.identity.algorithm_version == VERSIONS[name]
        source = dataset.pixel_array.reshape(filtered.frames.shape)
        made[f"{kind}, {method}, {strength}"] = filtered.frames.astype(np.int16) - source.astype(np.int16)
        made[f"database, {method}"] = np.array(filtered.identity.database_digest or "")
    return made


def recording(name):
    return Path(__file__).with_name(f"{name}-v{VERSIONS[name]}.npz")


@pytest.mark.parametrize("name", FILTERS)
def test_pixels_and_built_in_databases_change_only_with_the_algorithm_version(name):
    assert recording(name).exists(), "record the new version; see the top of this file"
    recorded = dict(np.load(recording(name)))
    made = outputs(name, {kind: recorded.pop(kind) for kind in DATASETS if kind in recorded})
    assert made.keys() == recorded.keys()
    changes = {key: float(np.mean(made[key] != recorded[key])) for key in made}
    assert not {key: share for key, share in changes.items() if share > TIPPED_SHARE}, "raise ALGORITHM_VERSION"


def test_the_node_knows_each_filters_version():
    assert ALGORITHM_VERSIONS == VERSIONS


if __name__ == "__main__":
    for name in FILTERS:
        if not recording(name).exists():  # a released version's recording is never replaced
            inputs = simulated_inputs(name)
            np.savez_compressed(recording(name), **inputs, **outputs(name, inputs))
            for old in set(recording(name).parent.glob(f"{name}-v*.npz")) - {recording(name)}:
                old.unlink()
