"""Figures as the report prints them. One that could not be measured is a dash, and a change always has its sign."""

import math
from collections.abc import Callable

from ..records import Check, Dose, Insert, Span
from ..technique import IDENTITY, listed, runs

MISSING = "–"
_TECHNIQUE = {
    "series": "series {}",
    "software": "software {}",
    "kernel": "kernel {}",
    "thickness_mm": "thickness {} mm",
    "kv": "{} kV",
    "frames": "frames {}",
    "matrix": "matrix {}",
    "pixel_mm": "pixel {} mm",
}


def shown(value: float | None, form: str) -> str:
    """`form` is a format specification. Nothing rounds to minus zero."""
    return MISSING if value is None else format(value, f"+z{form[1:]}" if form.startswith("+") else f"z{form}")


def change(value: float | None, before: float | None) -> str:
    return shown(value / before - 1, "+.0%") if value is not None and before else MISSING


def _unit(key: str) -> str:
    return {"hu": " HU", "sd": " SD", "spots": ""}.get(key.rpartition("_")[2], "%")


def limit(value: float, key: str) -> str:
    if key.startswith("min_"):
        return f"≥ {100 * value:g}%"
    sign = "≥ -" if "fall" in key else "≤ +" if "spot" in key else "±"
    return f"{sign}{value:g}{_unit(key)}"


def figure(check: Check, strength: str) -> str:
    """As it was measured, and its 95% interval."""
    value, ends, is_share = check.values[strength], check.intervals[strength], check.tolerance.startswith("min_")
    if value is None:
        return "not measured"
    scale, form = (100, ".1f") if is_share else (1, "+.2f" if max(map(abs, (value, *(ends or ())))) < 1 else "+.1f")
    low, high = (shown(scale * end, form) for end in ends or (0, 0))
    interval = "no interval" if not ends else "exact" if ends[0] == ends[1] and not is_share else f"{low} to {high}"
    return f"{shown(scale * value, form)}{_unit(check.tolerance) if not is_share else '%'} ({interval})"


def technique(found: dict[str, str]) -> str:
    printed = (label for label in found if label not in ("type", *IDENTITY))
    return " · ".join(_TECHNIQUE.get(label, "{}").format(found[label]) for label in printed)


def scanner(found: dict[str, str]) -> str:
    maker, model = found.get("manufacturer", ""), found.get("model", "(model not in the header)")
    return model if model.lower().startswith(maker.lower()) else f"{maker} {model}"


def place(insert: Insert) -> str:
    across, down = insert.x_mm, insert.y_mm
    return f"{math.hypot(across, down):.0f} mm, {round(math.degrees(math.atan2(across, -down))) % 360}°"


def exposure(dose: Dose) -> str:
    def worded(found: Span | None, name: str, unit: str, form: str) -> str:
        if not found:
            return f"{name or unit.strip()} not in the header"
        least, most = (format(end, form) for end in (found.min, found.max))
        return f"{name} {found.mean:{form}}{unit}{'' if least == most else f' ({least} to {most})'}".strip()

    return f"{worded(dose.ctdi_vol_mgy, 'CTDIvol', ' mGy', '.2f')} · {worded(dose.mas, '', ' mAs', '.0f')}"


FILTERS: dict[str, Callable[..., str]] = {
    function.__name__: function
    for function in (shown, change, limit, figure, technique, scanner, place, exposure, runs, listed)
}
