"""Pictures and line charts that live inside the page."""

import base64
import math
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from numpy.typing import NDArray

from quietscan.daemon.observe.markup import Html, tag

from ..pictures import Window, greyscale

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 540, 270, 56, 14, 26, 40


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def picture(caption: str, values: NDArray[Any], window: Window) -> Html:
    """Lossless. One that the browser must enlarge is not smoothed, since that would pass for denoising."""
    buffer = BytesIO()
    greyscale(values, window).save(buffer, "PNG")
    kind = "coarse" if values.shape[1] <= 256 else ""
    image = tag("img", src=data_url("image/png", buffer.getvalue()), alt=caption, class_=kind)
    return tag("figure", image, tag("figcaption", caption))


def row(*figures: Html, **attributes: object) -> Html:
    return tag("div", *figures, class_="row", **attributes)


def _ticks(top: float) -> NDArray[np.float64]:
    rough = top / 5
    step = next(step for factor in (1, 2, 5, 10) if (step := factor * 10 ** math.floor(math.log10(rough))) >= rough)
    return np.arange(0, top * 1.0001, step, dtype=np.float64)


def line_chart(x: Sequence[float], lines: dict[str, Sequence[float]], x_label: str, y_label: str) -> Html:
    """Both axes start at zero."""
    x_top, y_top = max(x) or 1, 1.05 * max(max(values) for values in lines.values()) or 1

    def across(value: float) -> float:
        return round(_LEFT + value / x_top * (_WIDTH - _LEFT - _RIGHT), 1)

    def down(value: float) -> float:
        return round(_HEIGHT - _BOTTOM - value / y_top * (_HEIGHT - _TOP - _BOTTOM), 1)

    parts = [
        tag("text", x_label, x=across(x_top / 2), y=_HEIGHT - 4, text_anchor="middle"),
        tag("text", y_label, transform=f"translate(12 {down(y_top / 2)}) rotate(-90)", text_anchor="middle"),
    ]
    for tick in _ticks(y_top):
        parts.append(tag("line", x1=_LEFT, x2=across(x_top), y1=down(tick), y2=down(tick), stroke="var(--line)"))
        parts.append(tag("text", f"{tick:g}", x=_LEFT - 6, y=down(tick) + 4, text_anchor="end"))
    parts += [tag("text", f"{tick:g}", x=across(tick), y=down(0) + 16, text_anchor="middle") for tick in _ticks(x_top)]
    for index, (name, values) in enumerate(lines.items()):
        points = " ".join(f"{across(a)},{down(b)}" for a, b in zip(x, values, strict=True))
        parts.append(tag("polyline", points=points, fill="none", stroke=f"var(--c{index})", stroke_width=1.4))
        parts.append(tag("text", f"— {name}", x=_LEFT + 95 * index, y=14, style=f"fill: var(--c{index})"))
    return tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=f"{y_label} against {x_label}")
