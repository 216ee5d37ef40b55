"""Task-based image quality of the default CT filter on a simulated water phantom, after AAPM TG-233.

Prints, for each strength: the noise and its texture, the task transfer function at high and low contrast, and the
detectability of faint discs by channelised Hotelling observers.
"""

import argparse

import numpy as np
from ct_scans import print_table
from scipy import special

from quietscan.filters.ct import lc_nlm, measures
from quietscan.filters.ct.phantom.scanner import Kernel, fbp_noise

SIZE, SPACING_MM, WATER_RADIUS = 384, 0.7, 185
NOISE_HU = {"smooth": 25.0, "standard": 25.0, "sharp": 55.0}  # each is about a quarter of routine dose
KERNELS = {"smooth": Kernel(0.22), "standard": Kernel(0.35), "sharp": Kernel(0.55, 2.5, 0.6)}
STRENGTHS = ("low", "medium", "high")
INSERTS = {1000: (120.3, 120.6), 100: (120.3, 263.6), 30: (263.3, 191.6)}  # contrast in HU: centre
INSERT_RADIUS = 20
DISCS = ((3, 30), (5, -15), (8, -10))  # diameter in mm, contrast in HU
SIDE = 48
SITES = [
    (row, column)
    for row in range(SIDE, SIZE, SIDE)
    for column in range(SIDE, SIZE, SIDE)
    if np.hypot(row - SIZE / 2, column - SIZE / 2) < WATER_RADIUS - 0.75 * SIDE
]


def water(kernel, added=0.0):
    cylinder = measures.disc((SIZE, SIZE), (SIZE / 2, SIZE / 2), 2 * WATER_RADIUS)
    return kernel.blur((1000 * (cylinder - 1) + added).astype(np.float32))


def sharp_disc(centre, radius):
    distance = np.hypot(*(np.indices((SIZE, SIZE)) - np.reshape(centre, (2, 1, 1))))
    return np.clip(radius + 0.5 - distance, 0, 1)


def noises(name, count, seed):
    """Rays through the middle of the cylinder are the noisiest, as behind a bowtie filter that half evens them."""
    rng = np.random.default_rng(seed)
    offset = np.linspace(-1, 1, 128) * SIZE / np.sqrt(2) / WATER_RADIUS
    ray_sd = np.exp(np.sqrt(np.clip(1 - offset**2, 0, 1))) * np.ones((2, 1))
    for _ in range(count):
        noise = fbp_noise((SIZE, SIZE), KERNELS[name], rng, ray_sd, views=480)
        yield noise * NOISE_HU[name] / regions(noise).std()


def regions(image):
    return np.array([image[r - SIDE // 2 : r + SIDE // 2, c - SIDE // 2 : c + SIDE // 2] for r, c in SITES])


def versions(scan):
    """The scan as it came, then at each strength."""
    scan = np.maximum(np.rint(scan), -1024)
    return [scan, *(lc_nlm(scan, strength=strength) for strength in STRENGTHS)]


def texture_and_sharpness(scans):
    table = []
    for name, kernel in KERNELS.items():
        plain = water(kernel)
        inserts = water(kernel, sum(hu * sharp_disc(centre, INSERT_RADIUS) for hu, centre in INSERTS.items()))
        squares, mean = [], 0
        for noise in noises(name, scans, seed=1):
            squares.append([regions(image) for image in versions(plain + noise)])
            # Each noise is used with both signs, so that it cancels in the mean and leaves the filter's blur.
            mean += (np.array(versions(inserts + noise)) + versions(inserts - noise)) / (2 * scans)
        rows = []
        for stack, image in zip(np.concatenate(squares, axis=1), mean, strict=True):
            spectrum = measures.noise_power_spectrum(stack, SPACING_MM)
            f50 = [measures.task_transfer(image, at, INSERT_RADIUS, SPACING_MM).f50 for at in INSERTS.values()]
            rows.append(np.array([spectrum.sd_hu, spectrum.mean_frequency, *f50]))
        table.append([name, "input", *(f"{value:#.3g}" for value in rows[0])])
        for strength, row in zip(STRENGTHS, rows[1:], strict=True):
            table.append([name, strength, *(f"{change:+.1%}" for change in row / rows[0] - 1)])
    edges = (f"f50 at {contrast} HU, /mm" for contrast in INSERTS)
    print_table(["Kernel", "Strength", "Noise SD, HU", "Mean frequency, /mm", *edges], table)


def channel_sets():
    """Gabor channels (4 octaves, 4 directions, 2 phases), and 10 dense differences of Gaussians."""
    y, x = np.indices((SIDE, SIDE)) - SIDE // 2
    gabor = [
        np.exp(-4 * np.log(2) * (x**2 + y**2) * (frequency / 1.324) ** 2)
        * np.cos(2 * np.pi * frequency * (x * np.cos(angle) + y * np.sin(angle)) + phase)
        for frequency in 3 / 128 * 2.0 ** np.arange(4)
        for angle in np.arange(4) * np.pi / 4
        for phase in (0, np.pi / 2)
    ]
    squared = (x**2 + y**2) / SIDE**2
    rings = [
        np.exp(-squared / (2 * (1.67 * s) ** 2)) - np.exp(-squared / (2 * s**2))
        for s in 0.005 * 1.4 ** np.arange(1, 11)
    ]
    dense = [np.fft.fftshift(np.fft.ifft2(np.fft.ifftshift(ring)).real) for ring in rings]
    return {"Gabor": np.array(gabor), "DDOG": np.array(dense)}


def detectability(absent, present):
    """d′ from channel outputs shaped (scans, sites, channels): by the area under the ROC curve, and by moments.

    Each half of the scans tests the other's template. The two figures agree if the scores are Gaussian.
    """
    halves = [[part[half::2].reshape(-1, part.shape[-1]) for part in (absent, present)] for half in (0, 1)]
    results = []
    for (train_absent, train_present), test in (halves, halves[::-1]):
        covariance = np.cov(train_absent.T) + np.cov(train_present.T)
        template = np.linalg.solve(covariance, train_present.mean(axis=0) - train_absent.mean(axis=0))
        without, with_disc = (part @ template for part in test)
        area = np.searchsorted(np.sort(without), with_disc).mean() / len(without)
        by_moments = (with_disc.mean() - without.mean()) / np.sqrt((with_disc.var() + without.var()) / 2)
        results.append((np.sqrt(2) * special.ndtri(area), by_moments))
    return np.mean(results, axis=0)


def observers(scans, kernel_name):
    channels = channel_sets()
    discs = [hu * sum(sharp_disc(site, mm / SPACING_MM / 2) for site in SITES) for mm, hu in DISCS]
    objects = [water(KERNELS[kernel_name], added) for added in (0.0, *discs)]
    outputs = {name: [] for name in channels}
    for noise in noises(kernel_name, scans, seed=2):
        squares = np.array([[regions(image) for image in versions(clean + noise)] for clean in objects])
        for name, shapes in channels.items():
            outputs[name].append(np.tensordot(squares, shapes, ((3, 4), (1, 2))))

    print(f"{scans * len(SITES)} regions with a disc and as many without; 95% intervals by bootstrap over scans.\n")
    rng = np.random.default_rng(3)
    draws = (2 * rng.integers(scans // 2, size=scans) + np.arange(scans) % 2 for _ in range(200))
    resamples, tables = [np.arange(scans), *draws], {"ROC area": [], "moments": []}
    for index, (mm, hu) in enumerate(DISCS, start=1):
        for name, by_scan in outputs.items():
            seen = np.moveaxis(by_scan, 0, 2)  # object, version, scan, site, channel
            d = np.array(
                [[detectability(a[i], p[i]) for a, p in zip(seen[0], seen[index], strict=True)] for i in resamples]
            )
            d[:, 1:] /= d[:, :1]
            summaries = np.array([d[0], *np.percentile(d[1:], (2.5, 97.5), axis=0)]).T
            for rows, summary in zip(tables.values(), summaries, strict=True):
                rows.append(
                    [f"{mm} mm, {hu:+} HU", name, *(f"{value:.3f} ({a:.3f}–{b:.3f})" for value, a, b in summary)]
                )
    for kind, rows in tables.items():
        print_table(["Disc", "Channels", f"Input d′, by {kind}", *(f"{name} ÷ input" for name in STRENGTHS)], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=int, default=200, help="for the observers; a fifth as many for the rest")
    parser.add_argument("--kernel", choices=KERNELS, default="standard", help="for the observers")
    arguments = parser.parse_args()
    texture_and_sharpness(arguments.scans // 5)
    observers(arguments.scans, arguments.kernel)


if __name__ == "__main__":
    main()
