"""The findings as one HTML page, and as plain figures."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import ndimage

from quietscan.daemon import VERSION
from quietscan.daemon.observe.markup import Html, page, table, tag

from ..pictures import BONE, LUNG, Window, count_window
from .ct import INPUT, STRENGTHS
from .figures import data_url, line_chart, picture, row
from .nm import NmFindings
from .study import CtFindings, Findings

_DETAIL_PIXELS = 160
_WEAKENED = 0.7  # a lesion that keeps less of its contrast is marked


def as_figures(findings: Findings) -> dict[str, Any]:
    return {
        "quietscan": VERSION,
        "ct_method": findings.method,
        "ct_database": findings.database_digest,
        "ct": [series.figures for series in findings.ct],
        "nm": [entry.figures for entry in findings.nm],
        "left_out": dict(findings.left_out),
    }


def as_html(findings: Findings) -> str:
    download = data_url("application/json", json.dumps(as_figures(findings), indent=1).encode())
    body: list[Html] = []
    for number, series in enumerate(findings.ct, start=1):
        body += [tag("h2", f"CT series {number}"), _note(_technique(series.figures)), *_ct_section(series)]
    for number, entry in enumerate(findings.nm, start=1):
        body += [tag("h2", f"NM object {number}"), _note(_technique(entry.figures)), *_nm_section(entry)]
    return page(
        "quietscan evaluation",
        tag("h1", "quietscan evaluation"),
        _note(
            f"quietscan {VERSION}; CT by the {findings.method} method with database {findings.database_digest[:12]}. ",
            "It is not a cleared medical device: whether these results are acceptable is the site's decision. ",
            tag("a", "Download the figures as JSON.", href=download, download="quietscan-evaluation.json"),
        ),
        *(_note(f"{count:,} left out, because {reason}.") for reason, count in findings.left_out.items()),
        *body,
    )


def _note(*words: object) -> Html:
    return tag("p", *words, class_="quiet")


def _technique(figures: dict[str, Any]) -> str:
    def worded(label: str, value: str) -> str:
        name, _, unit = label.partition("_")
        return f"{value} kV" if label == "kv" else f"{name} {value} {unit}".strip()

    return " · ".join(worded(*entry) for entry in figures["technique"].items())


def _shown(value: float | None, form: str) -> str:
    return "–" if value is None else format(value, form)


def _change(value: float | None, before: float | None) -> str:
    return f"{value / before - 1:+.0%}" if value is not None and before else "–"


def _ct_section(series: CtFindings) -> Iterator[Html]:
    figures, versions = series.figures, series.figures["versions"]
    matched = f" {figures['slices_with_reference']:,} of them have a reference." * bool(
        figures["slices_with_reference"]
    )
    yield _note(f"{figures['slices_measured']:,} of {figures['slices']:,} slices were measured.{matched}")
    yield from _ct_pictures(series)
    yield from _noise(versions)
    yield tag("h3", "HU shift by tissue")
    tissues = list(versions[STRENGTHS[0]]["shift_hu"])
    shifts = [(name, *(f"{versions[name]['shift_hu'][tissue]:+.2f}" for tissue in tissues)) for name in STRENGTHS]
    yield table(
        ("Strength", *(f"#{tissue} (HU)" for tissue in tissues)), shifts * bool(tissues), "No tissue was found."
    )
    yield _note("The change in the mean of each tissue, away from its edges. Tissues are found by their HU.")
    yield from _lesions(figures["lesions"])


def _noise(versions: dict[str, Any]) -> Iterator[Html]:
    before, rows = versions[INPUT].get("spectrum", {}), []
    with_reference = "ssim" in versions[INPUT]
    for name, found in versions.items():
        cells = [name, _shown(found.get("noise_hu"), ".1f")]
        for key, form in (("sd_hu", ".1f"), ("mean_frequency_per_mm", ".3f")):
            value = found.get("spectrum", {}).get(key)
            cells += [_shown(value, form), "" if name == INPUT else _change(value, before.get(key))]
        rows.append(cells + [_shown(found.get("psnr_db"), ".2f"), _shown(found.get("ssim"), ".3f")] * with_reference)
    yield tag("h3", "Noise and texture")
    headings = ["Strength", "#Noise (HU)", "#SD in squares (HU)", "#Change", "#Mean frequency (/mm)", "#Change"]
    yield table(headings + ["#PSNR (dB)", "#SSIM"] * with_reference, rows)
    spectrum_note = "No square of tissue was uniform enough for a noise power spectrum."
    if before:
        spectrum_note = (
            f"The SD and the spectrum come from the {before['regions']:,} most uniform squares of 32×32 pixels, each "
            "less a quadratic surface. In a patient they hold some anatomy too, which raises the SD and lowers the "
            "mean frequency, most of all after filtering. A lower mean frequency is a blotchier texture."
        )
    fidelity = " PSNR and SSIM are against the reference, in the window −160 to 240 HU." * with_reference
    notes = _note("Noise is the node's own estimate, as in its metrics. ", spectrum_note, fidelity)
    if before:
        power = {name: found["spectrum"]["power_hu2_mm2"] for name, found in versions.items()}
        notes = row(line_chart(before["frequency_per_mm"], power, "cycles per mm", "noise power (HU² mm²)"), notes)
    yield notes


def _lesions(cells: list[dict[str, Any]]) -> Iterator[Html]:
    yield tag("h3", "Contrast kept by inserted lesions")
    for tissue in dict.fromkeys(cell["tissue"] for cell in cells):
        own = {(cell["diameter_mm"], cell["contrast_hu"]): cell for cell in cells if cell["tissue"] == tissue}
        diameters, contrasts = (list(dict.fromkeys(values)) for values in zip(*own, strict=True))
        rows = [
            (f"{size} mm", own[size, contrasts[0]]["lesions"], *(_kept(own[size, contrast]) for contrast in contrasts))
            for size in diameters
        ]
        yield table((f"In {tissue}", "#Lesions", *(f"#{contrast:+} HU" for contrast in contrasts)), rows)
    yield _note(
        f"Discs were added to the scan before filtering. Each cell gives the share of their contrast that survives at "
        f"{' / '.join(STRENGTHS)} strength, in red below {_WEAKENED:.0%}. Noise falls too, so a lesion that keeps "
        "less contrast may still be easier to see."
        if cells
        else "No tissue had room for a lesion."
    )


def _kept(cell: dict[str, Any]) -> Html:
    shares = [tag("span", f"{v:.0%}", class_="bad" * (v < _WEAKENED)) for v in cell["contrast_kept"].values()]
    return tag("span", shares[0], *(part for share in shares[1:] for part in (" / ", share)))


def _detail(hu: Any, window: Window) -> tuple[slice, slice]:
    """The square in which the window shows the most."""
    smooth = ndimage.gaussian_filter(hu, 2)
    inside = (smooth > window[0]) & (smooth < window[1]) & ndimage.binary_fill_holes(smooth > -500)
    inside &= smooth < -500 if window == LUNG else smooth > 250 if window == BONE else True
    busiest = ndimage.uniform_filter(inside.astype(np.float32), _DETAIL_PIXELS, mode="constant").argmax()
    top, left = (
        max(min(int(centre) - _DETAIL_PIXELS // 2, length - _DETAIL_PIXELS), 0)
        for centre, length in zip(np.unravel_index(busiest, hu.shape), hu.shape, strict=True)
    )
    return slice(top, top + _DETAIL_PIXELS), slice(left, left + _DETAIL_PIXELS)


def _ct_pictures(series: CtFindings) -> Iterator[Html]:
    reach = max(round(2.5 * series.figures["versions"][INPUT].get("noise_hu", 0)), 5)
    for title, window, images in series.views:
        yield tag("h3", f"{title} window, {window[0]:g} to {window[1]:g} HU")
        removed = picture(f"removed, ±{reach} HU", images[INPUT] - images["medium"], (-reach, reach))
        yield row(picture("before", images[INPUT], window), picture("after, medium", images["medium"], window), removed)
        detail = _detail(images[INPUT], window)
        yield row(*(picture(f"detail: {name}", hu[detail], window) for name, hu in images.items()))
    yield _note("What was removed should look like noise. Anatomy that shows in it has lost some contrast.")


def _nm_section(entry: NmFindings) -> Iterator[Html]:
    figures, images = entry.figures, entry.images
    before, after = images["input"].astype(float), images["adaptive"].astype(float)
    window = count_window(before)
    yield row(
        picture(f"before: frame {figures['frame_shown']}, 0 to {window[1]:.0f} counts", before, window),
        picture("after, adaptive (the default)", after, window),
        picture("removed, ±3 Poisson SDs", (before - after) / np.sqrt(np.maximum(after, 1)), (-3, 3)),
        picture("after, paper method", images["paper"], window),
        style=f"max-width: {min(100, 360 * before.shape[1] // before.shape[0])}%",
    )
    rows = [("input", f"{figures['counts']:,}", "", "", "1")] + [
        (
            name,
            f"{found['counts']:,}",
            f"{found['worst_frame_change_pct']:.3f}%",
            f"{found['faint_change_pct']:.2f}%",
            _shown(found["splitting_error"], ".3f"),
        )
        for name, found in figures["methods"].items()
    ]
    yield table(("Method", "#Total counts", "#Worst change in a frame", "#Change in faint regions", "#Error"), rows)
    yield _note(
        "Counts are as written in the derived image. For the error, the counts are dealt at random into two halves; "
        "one is filtered and compared with the other. No filter gives 1 and a perfect one 0. It describes the filter "
        "at half the counts, and for a small organ in one frame it is uncertain by about 0.02. The profiles pass "
        "through the hottest spot."
    )
    yield row(
        *(
            line_chart(range(1, len(lines["input"]) + 1), lines, f"pixel along {name}", "counts")
            for name, lines in figures["profiles"].items()
        )
    )
