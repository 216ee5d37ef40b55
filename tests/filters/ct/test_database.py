"""Database files open safely or explain themselves, and a site's own is built in bounded memory."""

import tracemalloc
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from quietscan.filters.ct import Database, DatabaseError, lc_nlm, load_database
from quietscan.filters.ct.adaptive.network import network_estimate
from quietscan.filters.ct.adaptive.noise_map import map_noise
from quietscan.filters.ct.database import METHODS, built_in_path
from quietscan.filters.ct.measures import ct_search
from quietscan.filters.ct.measures.findings import CALCIFICATION, findings_kept
from quietscan.filters.ct.phantom import simulated_chest
from quietscan.filters.ct.sampling import site
from quietscan.filters.ct.sampling.adaptive import simulated_adaptive_database

OLD = Path(__file__).with_name("format_1")
# Format 1, spelled out, so that no change to the code can change it too.
FORMAT_1 = {
    "paper": {"patches": (10, 5, 5)},
    "adaptive": {
        "analysis": (144, 144),
        "synthesis": (144, 144),
        "embedding": (32, 144),
        "embedding_noise": (32, 24),
        "keys": (32, 32),
        "spectra": (144, 32),
        "spectra_noise": (144, 24),
        "evidence": (144, 1),
        "window": (144, 1),
    },
}


def written(path, made_for="adaptive", **changes):
    arrays = {name: np.zeros(shape, np.float32) for name, shape in FORMAT_1[made_for].items()}
    contents = {"format_version": 1, "method": made_for} | arrays | changes
    np.savez(path, **{name: value for name, value in contents.items() if value is not None})
    return path


@pytest.mark.parametrize("method", METHODS)
def test_a_format_1_file_opens(tmp_path, method):
    database = load_database(written(tmp_path / "old.npz", method), method)
    assert np.isfinite(lc_nlm(simulated_chest(size=32), method=method, database=database)).all()


def test_a_network_from_the_first_release_finds_the_noise_that_it_did_then(tmp_path):
    database, sample = load_database(OLD / "site.npz", "adaptive"), np.load(OLD / "slice.npz")
    noisy = sample["noisy"].astype(np.float32)
    found = noisy - network_estimate(noisy, map_noise(noisy, np.zeros(noisy.shape, bool)), database.arrays)
    assert np.corrcoef(found.ravel(), (noisy - sample["filtered"]).ravel())[0, 1] > 0.98
    database.save(tmp_path / "saved.npz")
    assert np.load(tmp_path / "saved.npz")["format_version"] == 2
    assert load_database(tmp_path / "saved.npz", "adaptive").digest == database.digest


def test_an_old_network_is_under_the_same_safeguards():
    database = load_database(OLD / "site.npz", "adaptive")
    trial = ct_search(28, lambda f: f * np.exp(-5 * f**2), 0.7, np.random.default_rng(0), slices=8)
    results = np.array([lc_nlm(half, database=database) for half in trial.raw])
    figures = trial.figures(results)
    assert figures.false_spots < 1.5
    assert figures.hottest < 6
    assert figures.worst_tenth_kept > 0.68
    assert results[0][:, trial.inside].std() < 0.45 * 28
    assert np.array_equal(lc_nlm(trial.raw[0, 0], database=database, pixel_mm=3), trial.raw[0, 0])


def test_the_built_in_databases_fit_in_5_mb():
    assert sum(built_in_path(method).stat().st_size for method in METHODS) < 5e6


def test_the_result_comes_from_the_databases_patches():
    noisy, clean = simulated_chest()[128:384, 128:384], simulated_chest(noise_hu=0)[128:384, 128:384]
    blank = Database("adaptive", {"patches": np.zeros((1, 7, 7), np.int16)})
    assert np.std(lc_nlm(noisy) - clean) < 0.99 * np.std(lc_nlm(noisy, database=blank) - clean)


def test_a_rebuild_repeats_exactly():
    assert simulated_adaptive_database(scans=2).digest == simulated_adaptive_database(scans=2).digest


def test_the_digest_follows_the_content_and_not_the_file(tmp_path):
    database = load_database(written(tmp_path / "plain.npz"), "adaptive")
    database.save(tmp_path / "compressed.db")
    assert load_database(tmp_path / "compressed.db", "adaptive").digest == database.digest
    assert load_database(written(tmp_path / "other.npz", keys=np.eye(32)), "adaptive").digest != database.digest


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"format_version": 4}, "newer"),
        ({"format_version": 3}, '"patches" is missing'),
        ({"format_version": 3, "patches": np.zeros((9, 5, 5))}, "wrong shape"),
        ({"format_version": 2}, '"offsets" is missing'),
        ({"format_version": None}, "not a quietscan database"),
        ({"made_for": "paper"}, 'built for the "paper" method'),
        ({"keys": None}, '"keys" is missing'),
        ({"keys": np.zeros((32, 28))}, "wrong shape"),
        ({"keys": np.full((32, 32), np.nan)}, "not finite"),
        ({"keys": np.array([{}], object)}, "not a quietscan database"),
    ],
)
def test_an_unusable_file_is_refused_with_its_name_the_cause_and_the_fix(tmp_path, changes, cause):
    with pytest.raises(DatabaseError, match=rf"site\.npz: .*{cause}.*quietscan database build"):
        load_database(written(tmp_path / "site.npz", **changes), "adaptive")


def test_a_missing_cut_or_corrupted_file_is_refused(tmp_path):
    path, whole = tmp_path / "site.npz", built_in_path("adaptive").read_bytes()
    with pytest.raises(DatabaseError, match="No such file"):
        load_database(path, "adaptive")
    for content in (b"", b"text", whole[:5000], whole[:5000] + bytes(100) + whole[5100:]):
        path.write_bytes(content)
        with pytest.raises(DatabaseError, match="damaged"):
            load_database(path, "adaptive")


def test_a_sites_adaptive_database_is_its_own_and_denoises_as_well():
    scans = [(simulated_chest(0.2, noise_hu=10), 0.7), (simulated_chest(0.8, size=768, noise_hu=10), 0.47)]
    built = site.build_database(((hu, hu < -1500, mm) for hu, mm in scans), "adaptive")
    clean, noisy = simulated_chest(noise_hu=0), simulated_chest(noise_hu=40)
    assert built.digest != load_database(None, "adaptive").digest
    assert np.std(lc_nlm(noisy, database=built) - clean) < 1.03 * np.std(lc_nlm(noisy) - clean)
    kept = findings_kept(
        partial(lc_nlm, database=built), simulated_chest(), 0.7, np.random.default_rng(0), [CALCIFICATION]
    )
    assert kept[CALCIFICATION].share > 0.85


def test_building_takes_no_more_memory_for_more_slices():
    hu = simulated_chest(size=128)

    def peak_bytes(slices):
        tracemalloc.start()
        site.build_database(((hu + n, hu < -1500, None) for n in range(slices)), "adaptive")
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert peak_bytes(10) + 1e6 > peak_bytes(100)


@pytest.mark.parametrize("method", METHODS)
def test_blank_slices_make_no_database(method):
    with pytest.raises(DatabaseError, match="blank"):
        site.build_database([(np.zeros((80, 80)), np.zeros((80, 80), bool), None)], method)
