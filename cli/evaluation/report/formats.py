"""Figures as the report prints them. One that could not be measured is a dash, and a change always has its sign."""

import math
from collections.abc import Callable

from ..technique import Figures, listed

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


def against(value: float | None, key: str, is_limit: bool = False) -> str:
    """A value of the kind that a tolerance limits, or the limit itself."""
    if value is None:
        return MISSING
    if key.startswith("min_"):
        return f"≥ {100 * value:g}%" if is_limit else shown(value, ".1%")
    if key.endswith("false_spots"):
        return f"≤ {value:g}" if is_limit else shown(value, ".1f")
    unit = " HU" if key.endswith("_hu") else "%"
    if is_limit:
        return f"≤ {value:g}{unit}" if "fall" in key else f"±{value:g}{unit}"
    return shown(value, "+.2f" if abs(value) < 1 else "+.1f") + unit


def technique(found: dict[str, str]) -> str:
    return " · ".join(_TECHNIQUE.get(label, "{}").format(value) for label, value in found.items() if label != "type")


def scanner(found: dict[str, str]) -> str:
    maker, model = found.get("manufacturer", ""), found.get("model", "(model not in the header)")
    return model if model.lower().startswith(maker.lower()) else f"{maker} {model}"


def place(insert: Figures) -> str:
    across, down = insert["x_mm"], insert["y_mm"]
    return f"{math.hypot(across, down):.0f} mm, {round(math.degrees(math.atan2(across, -down))) % 360}°"


def exposure(dose: Figures) -> str:
    def worded(found: Figures | None, name: str, unit: str, form: str) -> str:
        if not found:
            return f"{name or unit.strip()} not in the header"
        least, most = (format(found[end], form) for end in ("min", "max"))
        return f"{name} {found['mean']:{form}}{unit}{'' if least == most else f' ({least} to {most})'}".strip()

    return f"{worded(dose['ctdi_vol_mgy'], 'CTDIvol', ' mGy', '.2f')} · {worded(dose['mas'], '', ' mAs', '.0f')}"


def runs(numbers: list[int]) -> str:
    if len(numbers) == 1:
        return f"slice {numbers[0]}"
    is_unbroken = numbers[-1] - numbers[0] + 1 == len(numbers)
    return f"{'' if is_unbroken else f'{len(numbers)} of '}slices {numbers[0]} to {numbers[-1]}"


FILTERS: dict[str, Callable[..., str]] = {
    function.__name__: function
    for function in (shown, change, against, technique, scanner, place, exposure, runs, listed)
}
