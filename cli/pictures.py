"""Arrays as pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

Window = tuple[float, float]  # the values shown as black and as white

SOFT_TISSUE: Window = (-160, 240)
LUNG: Window = (-1350, 150)
BRAIN: Window = (0, 80)
BONE: Window = (-500, 1500)
_PANEL, _GAP = 512, 4


def count_window(counts: NDArray[Any]) -> Window:
    """Just short of the hottest pixels, so that an injection site does not leave the rest black."""
    return 0, max(float(np.percentile(counts[counts > 0], 99.5)) if counts.any() else 1, 1)


def greyscale(values: NDArray[Any], window: Window) -> Image.Image:
    return Image.fromarray(np.rint(np.interp(values, window, (0, 255))).astype(np.uint8))


def contact_sheet(rows: Sequence[Sequence[tuple[str, Image.Image]]]) -> Image.Image:
    """Captioned panels in a grid. Pixels are enlarged, never smoothed: smoothing would pass for denoising."""
    pitch = _PANEL + _GAP
    sheet = Image.new("L", (pitch * max(map(len, rows)) - _GAP, pitch * len(rows) - _GAP), 64)
    for row, panels in enumerate(rows):
        for column, (caption, image) in enumerate(panels):
            scale = _PANEL / max(image.size)
            size = max(round(image.width * scale), 1), max(round(image.height * scale), 1)
            panel = Image.new("L", (_PANEL, _PANEL))
            panel.paste(
                image.resize(size, Image.Resampling.NEAREST), ((_PANEL - size[0]) // 2, (_PANEL - size[1]) // 2)
            )
            ImageDraw.Draw(panel).text((8, 6), caption, 255, ImageFont.load_default(18), stroke_width=2, stroke_fill=0)
            sheet.paste(panel, (column * pitch, row * pitch))
    return sheet
