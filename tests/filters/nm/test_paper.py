"""The paper method, against the paper's steps written out one by one."""

import numpy as np
import pytest
from scipy import ndimage

from needs import shared
from quietscan.filters.nm import aar

REGIONS = {
    "cross": [(-1, 0), (1, 0), (0, -1), (0, 1)],
    "3x3": [(down, right) for down in range(-1, 2) for right in range(-1, 2) if down or right],
    "5x5": [(down, right) for down in range(-2, 3) for right in range(-2, 3) if down or right],
}


def literal_pass(image, region, block, step):
    mirrored = np.pad(image, 2, mode="reflect")

    def neighbours(row, column, way=1):
        return [mirrored[2 + row + way * down, 2 + column + way * right] for down, right in REGIONS[region]]

    def starts(length):
        return sorted({*range(0, length - block, step), length - block})

    models = {pixel: [] for pixel in np.ndindex(image.shape)}
    for top in starts(image.shape[0]):
        for left in starts(image.shape[1]):
            pixels = [(top + row, left + column) for row, column in np.ndindex(block, block)]
            forward = [neighbours(*pixel) for pixel in pixels]
            backward = [neighbours(*pixel, way=-1) for pixel in pixels]
            model, *_ = np.linalg.lstsq(np.array(forward + backward), [image[pixel] for pixel in pixels] * 2)
            for pixel in pixels:
                models[pixel].append(model)
    return np.reshape([np.mean(own, axis=0) @ neighbours(*pixel) for pixel, own in models.items()], image.shape)


def noisy_blob():
    rows, columns = np.indices((15, 18))
    return np.random.default_rng(0).poisson(4 + 40 * np.exp(-((rows - 6) ** 2 + (columns - 9) ** 2) / 20)).astype(float)


@pytest.mark.parametrize(
    ("region", "block", "overlap", "step"),
    [("cross", 5, 0.75, 1), ("cross", 4, 0, 4), ("3x3", 6, 0.5, 3), ("3x3", 7, 0.75, 2), ("5x5", 8, 0.75, 2)],
)
def test_one_pass_is_the_forward_and_backward_fit(region, block, overlap, step):
    image = noisy_blob()
    once = aar(image, method="paper", region=region, block_size=block, overlap=overlap, iterations=0, error_term=False)
    np.testing.assert_allclose(once, literal_pass(image, region, block, step), atol=1e-5)


def test_the_defaults_iterate_once_and_add_the_filtered_sum_of_both_errors():
    image = noisy_blob()
    first = literal_pass(image, "cross", 5, 1)
    second = literal_pass(first, "cross", 5, 1)
    errors = (image - first) + (first - second)
    np.testing.assert_allclose(aar(image, method="paper", error_term=False), second, atol=1e-5)
    np.testing.assert_allclose(aar(image, method="paper"), second + literal_pass(errors, "cross", 5, 1), atol=1e-5)


def test_flat_and_empty_blocks_take_their_smallest_solution():
    image = noisy_blob()
    image[:8, :8], image[8:, 10:] = 0, 7
    once = aar(image, method="paper", iterations=0, error_term=False)
    np.testing.assert_allclose(once, literal_pass(image, "cross", 5, 1), atol=1e-2)
    np.testing.assert_allclose(aar(np.full((9, 9), 7), method="paper"), 7)
    assert not aar(np.zeros((9, 9)), method="paper").any()


def test_views_do_not_mix():
    stack = np.stack([noisy_blob(), noisy_blob()[::-1]])
    np.testing.assert_array_equal(aar(stack, method="paper")[1], aar(stack[1], method="paper"))


@pytest.mark.parametrize(
    "bad", [{"region": "7x7"}, {"block_size": 1}, {"block_size": 4.5}, {"overlap": 1}, {"iterations": -1}]
)
def test_a_bad_parameter_is_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        aar(noisy_blob(), method="paper", **bad)


@pytest.mark.parametrize("level", [0.5, 1, 2])
def test_it_beats_the_mean_filter_on_the_papers_slice(level):
    truth = level * np.fromfile(shared("data/nm/zubal/vox_man.dat"), np.uint8).reshape(243, 128, 128)[112].astype(float)
    counts = np.random.default_rng(0).poisson(truth).astype(float)
    mean_filtered = ndimage.convolve(counts, np.outer([1, 2, 1], [1, 2, 1]) / 16)
    assert np.mean((aar(counts, method="paper") - truth) ** 2) < np.mean((mean_filtered - truth) ** 2)
