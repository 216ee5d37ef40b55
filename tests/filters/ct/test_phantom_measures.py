"""Phantoms are found unaided, and their measures give the answers of theory."""

import numpy as np
import pydicom
import pytest

from needs import shared
from quietscan.filters.ct import measures
from quietscan.filters.ct.measures.detectability import Task, fourier_d_prime
from quietscan.filters.ct.measures.dose import dose_saving
from quietscan.filters.ct.measures.layout import find_layout
from quietscan.filters.ct.measures.section import phantom_section
from quietscan.filters.ct.phantom import simulated_chest
from rig.phantoms import RODS, Scanner


def laid_out(images, pixel_mm, pitch_mm=2):
    return find_layout(images, [phantom_section(hu, pixel_mm) for hu in images], pixel_mm, pitch_mm)


def real(path):
    dataset = pydicom.dcmread(path)
    hu = dataset.pixel_array * float(dataset.RescaleSlope) + float(dataset.RescaleIntercept)
    return hu, float(dataset.PixelSpacing[0])


@pytest.mark.parametrize(
    ("scanner", "body"),
    [
        (Scanner(), {}),
        (Scanner(noise_hu=45), {"level_hu": -90}),
        (Scanner(noise_hu=0), {}),
        (Scanner(pixel_mm=1.3), {"half_axes_mm": (115, 75), "level_hu": 0}),
        (Scanner(), {"half_axes_mm": (66, 66), "squareness": 12}),
        (Scanner(pixel_mm=0.65), {"half_axes_mm": (100, 100)}),
    ],
    ids=["round", "noisy", "noise-free", "elliptical", "square", "larger than the field"],
)
def test_every_rod_is_found_where_it_is_and_nothing_else(scanner, body):
    rng = np.random.default_rng(0)
    layout = laid_out([scanner.scan(rng, shift_mm=(0, 0), **body) for _ in range(6)], scanner.pixel_mm)
    middle = (scanner.side - 1) / 2
    found = [(insert.centre[1] - middle, insert.centre[0] - middle, 2 * insert.radius) for insert in layout.inserts]
    np.testing.assert_allclose(scanner.pixel_mm * np.array(found), np.array(RODS)[:, :3], atol=0.5)
    assert all(len(insert.slices) == 6 for insert in layout.inserts)


def test_each_module_is_measured_in_its_middle_and_noise_is_read_in_the_plain_one():
    scanner, rng = Scanner(noise_hu=5), np.random.default_rng(0)
    faint, tapering = ((20, -30, 25, 6),), [(*rod[:3], rod[3] / 2) for rod in RODS]
    modules = [RODS] * 5 + [tapering] + [faint] * 6 + [()] * 6
    layout = laid_out([scanner.scan(rng, rods) for rods in modules], scanner.pixel_mm, pitch_mm=5)
    assert [insert.slices for insert in layout.inserts] == [tuple(range(4))] * 4 + [tuple(range(7, 11))]
    assert list(layout.squares) == list(range(13, 18))


def test_a_thick_slice_through_the_rods_ends_holds_no_insert():
    scanner, rng = Scanner(noise_hu=4), np.random.default_rng(0)
    ends = [(*rod[:3], rod[3] / 3) for rod in RODS]
    layout = laid_out([scanner.scan(rng, rods) for rods in (ends, RODS, RODS, ends, ())], scanner.pixel_mm, pitch_mm=10)
    assert [insert.slices for insert in layout.inserts] == [(1, 2)] * 4
    assert list(layout.squares) == [4]


def test_a_ring_artefact_is_no_insert():
    rng = np.random.default_rng(0)
    assert laid_out([Scanner(noise_hu=4).scan(rng, [(5, 3, 14, -15)]) for _ in range(4)], 0.8).inserts == []


def test_an_air_bubble_and_the_couch_do_not_hide_a_phantom():
    hu = Scanner().scan(np.random.default_rng(0), shift_mm=(0, 0))
    hu[:14], hu[181:] = -1000, 150
    assert len(laid_out([hu], 0.8).inserts) == len(RODS)


def test_a_square_block_is_no_insert():
    scanner, rng = Scanner(), np.random.default_rng(0)
    images = [scanner.scan(rng, ()) for _ in range(3)]
    for hu in images:
        hu[50:75, 80:105] += 200
    assert laid_out(images, scanner.pixel_mm).inserts == []


def test_ttf_noise_spectrum_and_d_prime_are_those_of_theory():
    scanner, rng = Scanner(), np.random.default_rng(0)
    images = [scanner.scan(rng) for _ in range(16)]
    layout = laid_out(images, scanner.pixel_mm)
    squares = [images[index][square] for index, found in layout.squares.items() for square in found]
    spectrum = measures.noise_power_spectrum(squares, scanner.pixel_mm)
    assert spectrum.sd_hu == pytest.approx(10, rel=0.02)
    theory = scanner.noise_power(spectrum.frequency)
    np.testing.assert_allclose(spectrum.power[2:], theory[2:], atol=0.12 * theory.max())
    for insert in layout.inserts:
        mean = np.mean(images, axis=0)
        transfer = measures.task_transfer(mean, insert.centre, insert.radius, scanner.pixel_mm, insert.reach)
        assert abs(transfer.f50 - scanner.f50) < 3 * transfer.f50_error + 0.01 * scanner.f50 < 0.2 * scanner.f50
        assert fourier_d_prime(Task(5, 20), transfer, spectrum) == pytest.approx(scanner.d_prime(5, 20), rel=0.06)


def test_faint_spheres_among_the_inserts_are_not_measured_as_noise_however_the_phantom_lies():
    scanner, rng = Scanner(noise_hu=4), np.random.default_rng(0)
    images = np.array([scanner.scan(rng, [*RODS, (8, 5, 6, 16), (-20, 14, 5, 16)]) for _ in range(3)])
    spectra = []
    for scan in images, images[::-1, :, ::-1], [scanner.scan(rng) for _ in range(3)]:
        squares = [scan[index][at] for index, found in laid_out(scan, 0.8).squares.items() for at in found]
        spectra.append(measures.noise_power_spectrum(squares, 0.8).mean_frequency)
    assert spectra == pytest.approx([spectra[-1]] * 3, rel=0.03)


def test_anatomy_is_taken_from_a_spectrum_and_noise_is_not():
    frequency = np.linspace(0, 0.6, 17)
    noise = measures.NoiseSpectrum(frequency, Scanner(blur_mm=0.4).noise_power(frequency), 10)
    np.testing.assert_allclose(noise.without_anatomy().power, noise.power)
    lumpy = measures.NoiseSpectrum(frequency, noise.power + 20 * noise.power.max() * (frequency < 0.1), 14)
    assert lumpy.without_anatomy().power.max() == pytest.approx(noise.power.max())
    assert lumpy.without_anatomy().sd_hu < 12


def test_a_patient_is_never_a_phantom():
    rng = np.random.default_rng(0)
    for noise_hu in (0, 80):
        assert all(phantom_section(simulated_chest(at, noise_hu=noise_hu), 0.7) is None for at in (0, 0.5, 1))
    # A head at low dose: noise hides the brain's texture, but a skull is wider at the back.
    y, x = (np.indices((192, 192)) - 95.5) * 1.1
    extent = np.hypot(x / (68 + 0.07 * y), y / 85)
    head = np.select([extent < 0.92, extent < 1], [30, 1200], -1000) + rng.normal(0, 20, x.shape)
    assert phantom_section(head, 1.1) is None
    assert measures.shows_brain(head, 1.1)


def test_real_patients_are_not_phantoms_and_only_heads_show_a_brain():
    paths = [*shared("data/ct/pairs").glob("*/low/*"), *shared("data/ct/variety").glob("[gt][eo]*/*")]
    for path in sorted(paths)[::2]:
        hu, pixel_mm = real(path)
        assert phantom_section(hu, pixel_mm) is None, path
        assert "gantry" in path.name or not measures.shows_brain(hu, pixel_mm), path


def test_a_real_catphans_eight_rods_are_found():
    images, (pixel_mm, *_) = zip(*map(real, sorted(shared("data/ct/phantoms/catphan_rods").iterdir())), strict=True)
    inserts = laid_out(images, pixel_mm, 4.8).inserts
    numbers = [images[1][insert.box][insert.core(images[1].shape)].mean() for insert in inserts]
    assert numbers == pytest.approx([-1000, -35, -100, -200, -1000, 950, 340, 120], abs=25)  # the maker's figures


def test_uniform_squares_read_the_noise_at_a_real_phantoms_centre():
    hu, pixel_mm = real(shared("data/ct/variety/siemens/CTP486_005.dcm"))
    for squares in (laid_out([hu], pixel_mm).squares[0], measures.uniform_regions(hu)):
        spectrum = measures.noise_power_spectrum([hu[square] for square in squares], pixel_mm)
        assert spectrum.sd_hu == pytest.approx(hu[206:306, 206:306].std(), rel=0.05)


DOSES = np.array([2.0, 4, 8])


def saving(gain, d_prime=DOSES**0.5, error=0.02):
    return dose_saving(DOSES, d_prime, [error] * 3, np.broadcast_to(gain, 3), [error / 2] * 3)


def test_the_dose_saving_is_that_of_the_square_root_law_and_is_never_extrapolated():
    assert saving(1.2).estimate == pytest.approx(1 - 1 / 1.2**2, abs=0.005)
    assert saving(1).interval[0] < 0 < saving(1).interval[1]
    assert saving(0.9).interval[1] < 0
    assert saving(5).interval == pytest.approx((0.75, 0.75))
    assert saving([1.5, 1.5, 0.9]).estimate < 0  # a gain at other doses does not excuse a loss at this one
    assert saving(1.5, d_prime=[2, 2, 2]) is None
    assert saving(1.5, error=0.5) is None


def test_the_dose_savings_interval_holds_the_truth_as_often_as_it_says():
    rng, truth = np.random.default_rng(0), 1 - 1 / 1.15**2
    found = [saving(1.15 * rng.lognormal(0, 0.01, 3), DOSES**0.5 * rng.lognormal(0, 0.02, 3)) for _ in range(40)]
    assert sum(one.interval[0] <= truth <= one.interval[1] for one in found) >= 36
    assert np.mean([np.ptp(one.interval) for one in found]) < 0.12
