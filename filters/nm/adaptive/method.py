"""The default method, from end to end: predict each image, then restore what its reader would miss."""

import numpy as np
from scipy import fft

from ..acquisition import Acquisition, Dynamic, Gated, Spect
from ..frames import Floats, Singles
from . import planar, spect
from .blocks import SIDE
from .conservation import keep_outliers, keep_positive, keep_regions
from .field import field_of_view
from .orbit import Orbit
from .prediction import predict
from .significance import Limits, noise_variance
from .smoothing import MARGIN
from .spectra import low_pass
from .strength import Tuning
from .tracks import rows_with_tracks

# The more places and runs are searched, the further noise alone reaches.
_IMAGE_LIMITS = Limits(visible=3.35, lost=1.2)
_RUN_LIMITS = Limits(visible=3.5, lost=1.8)
_BRIEF_RUN_LIMITS = Limits(visible=3.5, lost=0.6)  # what shows in a few frames sways their predictions, which lose less
_LONG_RUN_LIMITS = Limits(visible=3.3, lost=0.3)  # carrying forward has left little noise in what a long run loses
_BARE_RUN_LIMITS = Limits(visible=3.5, lost=2.0)
_VOLUME_LIMITS = Limits(visible=4.8, lost=2.0)
_BARE_TRACK_SD = 3.6
_BRIEF_RUN_FRAMES, _SHORT_RUN_FRAMES = 4, 16
# Nothing is removed below these frequencies, in cycles a pixel.
_VIEWS_CUTOFF = 0.14  # a lesion too faint to be significant fades gradually, among noise that still looks like noise
_GENTLE_CUTOFF = 0.46  # enough by itself to keep a spot under 2 pixels wide, however the frames are combined
_SEARCHED_HARMONICS = 2
_MOTION_CUTOFF = 0.26  # and above this, nothing of a harmonic is restored


def filter_stack(counts: Floats, acquisition: Acquisition | None, tuning: Tuning) -> Floats:
    """Filter (frames, rows, columns), keeping each frame's total. A gated SPECT's frames run gate by gate."""
    totals = counts.sum(axis=(1, 2))
    filtered = np.zeros_like(counts)
    if not totals.any():
        return filtered
    field = field_of_view(counts.sum(axis=0))
    rows, columns = (slice(used[0], used[-1] + 1) for used in (np.flatnonzero(field.any(axis)) for axis in (1, 0)))
    if isinstance(acquisition, Spect):  # the axis must stay in the middle
        border = min(columns.start, field.shape[1] - columns.stop)
        columns = slice(border, field.shape[1] - border)
    height, width = field[rows, columns].shape
    live = np.zeros((_padded(height), _padded(width + MARGIN)), np.float32)
    live[:height, :width] = field[rows, columns]
    stack = np.zeros((len(counts), *live.shape), np.float32)
    stack[:, :height, :width] = counts[:, rows, columns]

    estimate = _estimate(stack, live, width, acquisition, tuning)
    for index in np.flatnonzero(totals):
        frame, measured = estimate[index], stack[index]
        keep_positive(frame, live)
        keep_outliers(frame, measured, live)
        frame += tuning.residual_share * (measured - frame)
        keep_regions(frame, measured, live, wide=True)
        filtered[index, rows, columns] = frame[:height, :width]
        total = filtered[index].sum()  # right already, but only to single precision
        filtered[index] = filtered[index] * (totals[index] / total) if total > 0 else counts[index]
    return filtered


def _padded(length: int) -> int:
    """Whole blocks, in a number that the cosine transform is quick for."""
    return SIDE * int(fft.next_fast_len(-(-length // SIDE), real=True))


def _estimate(counts: Singles, live: Singles, width: int, acquisition: Acquisition | None, tuning: Tuning) -> Singles:
    if acquisition is None:
        return _static(counts, live, tuning) if len(counts) == 1 else _bare(counts, live, width, tuning)
    if isinstance(acquisition, Dynamic):
        phases = np.zeros(len(counts)) if acquisition.phases is None else np.asarray(acquisition.phases, np.float64)
        return _dynamic(counts, live, phases, tuning)
    if isinstance(acquisition, Gated):
        return _gated(counts, live, tuning)
    if isinstance(acquisition, Spect):
        orbit = Orbit(np.asarray(acquisition.angles_deg, np.float64), width)
        if orbit.can_reconstruct(len(live)):
            gates = counts.reshape(-1, len(orbit.angles_deg), *live.shape)
            return _spect(gates, live, orbit, tuning).reshape(counts.shape)
    estimate = _predicted(counts, live, tuning.noise_factor)
    _keep_below(_GENTLE_CUTOFF * tuning.bandwidth, estimate, counts, live)
    return estimate


def _static(counts: Singles, live: Singles, tuning: Tuning) -> Singles:
    """The lighter prediction keeps more of a spot within an organ. The usual one shows better where a spot is."""
    smooth, light = (_predicted(counts, live, factor) for factor in (tuning.noise_factor, tuning.static_noise_factor))
    planar.restore_image(counts[0], smooth[0], light[0], live, _IMAGE_LIMITS.raised(tuning.margin_sd))
    return light


def _dynamic(counts: Singles, live: Singles, phases: Floats, tuning: Tuning) -> Singles:
    """Brief findings are restored before the rest is carried forward, which would otherwise give them a tail."""
    estimate, runs = _predicted(counts, live, tuning.noise_factor), planar.dynamic_runs(phases)
    short = {run: _run_limits(run, tuning) for run in runs if len(run) <= _SHORT_RUN_FRAMES}
    long = {run: _LONG_RUN_LIMITS.raised(tuning.margin_sd) for run in runs if len(run) > _SHORT_RUN_FRAMES // 2}
    planar.restore_runs(counts, estimate, live, short)
    planar.carry_forward(counts, estimate, live)
    planar.restore_runs(counts, estimate, live, long)
    return estimate


def _gated(counts: Singles, live: Singles, tuning: Tuning) -> Singles:
    estimate = _predicted(counts, live, tuning.noise_factor)
    runs = {run: _run_limits(run, tuning) for run in planar.gated_runs(len(counts))}
    planar.restore_runs(counts, estimate, live, runs)
    planar.share_out(counts, estimate, live)
    return estimate


def _run_limits(run: range, tuning: Tuning) -> Limits:
    return (_BRIEF_RUN_LIMITS if len(run) <= _BRIEF_RUN_FRAMES else _RUN_LIMITS).raised(tuning.margin_sd)


def _spect(gates: Singles, live: Singles, orbit: Orbit, tuning: Tuning) -> Singles:
    """The sum of the gates is filtered as a study of its own, and then how the gates differ from it."""
    limits, summed = _VOLUME_LIMITS.raised(tuning.margin_sd), gates.sum(axis=0)
    estimate = _predicted(summed, live, tuning.noise_factor)
    variance = noise_variance(summed, estimate)
    orbit = spect.centred(summed - estimate, variance, orbit, limits)
    masks = spect.lost_masks(summed - estimate, summed, variance, orbit, limits)
    mean_gate = estimate / np.float32(len(gates))
    _keep_below(_VIEWS_CUTOFF * tuning.bandwidth, estimate, summed, live)
    spect.restore(summed, estimate, live, masks, orbit)
    if len(gates) == 1:
        return estimate

    # A beat is mostly its first few harmonics. Each has the noise of one gate, and the signal of many.
    harmonics = _hartley(gates)
    harmonics[0] = estimate / np.float32(len(gates) ** 0.5)
    walls = spect.anatomy_masks(summed, variance, orbit)
    for index in range(1, len(gates)):
        raw, order = harmonics[index].copy(), min(index, len(gates) - index)
        harmonics[index] = _predicted(raw, live, tuning.noise_factor, mean_gate)
        if order <= _SEARCHED_HARMONICS:
            masks = spect.lost_masks(raw - harmonics[index], raw, mean_gate, orbit, limits)
            if order == 1:  # a wall that hardly moves must not look as if it stood still
                masks = list(map(np.maximum, masks, walls))
            spect.restore(raw, harmonics[index], live, masks, orbit, _MOTION_CUTOFF)
    estimates = _hartley(harmonics)
    for gate, gate_estimate in zip(gates, estimates, strict=True):  # what shows in one gate alone
        masks = spect.lost_masks(gate - gate_estimate, None, noise_variance(gate, gate_estimate), orbit, limits)
        spect.restore(gate, gate_estimate, live, masks, orbit)
    return estimates


def _bare(counts: Singles, live: Singles, width: int, tuning: Tuning) -> Singles:
    """Consecutive frames that may be views or times. Whatever would show in either reading is kept."""
    lit = counts.any(axis=(1, 2))
    raw = counts[lit]
    components = _predicted(fft.dct(raw, axis=0, norm="ortho"), live, tuning.noise_factor, raw.mean(axis=0))
    estimate = np.maximum(fft.idct(components, axis=0, norm="ortho", overwrite_x=True), 0)
    rows = rows_with_tracks(raw - estimate, noise_variance(raw, estimate), width, _BARE_TRACK_SD + tuning.margin_sd)
    runs = planar.dynamic_runs(np.zeros(len(raw)))
    planar.restore_runs(raw, estimate, live, dict.fromkeys(runs, _BARE_RUN_LIMITS.raised(tuning.margin_sd)))
    _keep_below(_VIEWS_CUTOFF * tuning.bandwidth, estimate, raw, live)
    _keep_below(_GENTLE_CUTOFF * tuning.bandwidth, estimate, raw, live * rows)
    estimates = np.zeros_like(counts)
    estimates[lit] = estimate
    return estimates


def _predicted(images: Singles, live: Singles, noise_factor: float, variance: Singles | None = None) -> Singles:
    """Each image's own prediction. `variance` is for images that are not counts, and broadcasts against them."""
    estimates = np.empty_like(images)
    for index, image in enumerate(images):
        if variance is None:
            estimates[index] = predict(image, live, noise_factor)
            keep_regions(estimates[index], image, live)
        else:
            estimates[index] = predict(image, live, noise_factor, np.broadcast_to(variance, images.shape)[index].copy())
    return estimates


def _keep_below(cutoff: float, estimate: Singles, counts: Singles, share: Singles) -> None:
    for frame, measured in zip(estimate, counts, strict=True):
        frame += share * low_pass(measured - frame, cutoff)


def _hartley(gates: Singles) -> Singles:
    """The real form of the Fourier transform along the gates. It is its own inverse, and leaves white noise white."""
    phases = 2 * np.pi * np.outer(*[np.arange(len(gates))] * 2) / len(gates)
    basis = ((np.cos(phases) + np.sin(phases)) / np.sqrt(len(gates))).astype(np.float32)
    harmonics: Singles = np.einsum("hg,g...->h...", basis, gates)
    return harmonics
