"""Opening the JSON of any release. This is the one place that knows what earlier formats lacked."""

import json
import math
from typing import Any

from quietscan.filters.ct.measures.intervals import T_95, t_95

from .phantom import LEAST_SURE_CNR, LEAST_TOTAL_CNR, MOST_F50_MARGIN
from .records import FORMAT, Measured, Verdict
from .versions import INPUT

_Json = dict[str, Any]


class LaterFormat(Exception):
    pass


def read_figures(content: bytes) -> Measured:
    """Raises ValueError, TypeError, LookupError or AttributeError for what `--json` did not write."""
    run = json.loads(content, parse_constant=int)  # which refuses NaN
    if (number := run.get("format", 1)) > FORMAT:
        raise LaterFormat
    for upgrade in (_from_1, _from_2, _from_3)[number - 1 :]:
        upgrade(run)
    return Measured.model_validate(run)


def _from_1(run: _Json) -> None:
    """Release 0.1.0 knew no phantoms, findings or digests, and measured NM at one strength."""
    for modality in ("ct", "nm"):
        for number, series in enumerate(run[modality], 1):
            series |= {"label": f"{modality.upper()} {number}", "pixels_digest": None, "findings": []}
    for series in run["ct"]:
        series |= {"subject": None, "dose": {}, "reference": {}, "phantom": None}
        for version in series["versions"].values():
            version["spectrum"] = None
    for entry in run["nm"]:
        entry |= {"poisson": None, "splitting_error_sd": None, "strengths": {"medium": entry["methods"]["adaptive"]}}


def _from_2(run: _Json) -> None:
    """Release 0.2.0 knew no modules, and gave a CT number no interval."""
    for phantom in filter(None, (series["phantom"] for series in run["ct"])):
        used = {index for insert in phantom["inserts"] for index in insert["slices"]}
        phantom["noise_is_among_inserts"] = not used.isdisjoint(phantom["noise_slices"])
        for insert in phantom["inserts"]:
            insert |= {"module": 1, "hu_margin": None, "is_sure": insert["total_cnr"] >= LEAST_TOTAL_CNR}


def _from_3(run: _Json) -> None:
    """Release 0.3.0 judged by another rule, took rings for inserts, and took any number of slices for twelve."""

    def widen(holder: _Json, key: str, slices: list[int]) -> None:
        if holder.get(key) and len(slices) > 1:
            holder[key] *= max(t_95(len(slices)) / T_95, 1)

    for series in run["ct"] + run["nm"]:
        series |= Verdict().model_dump() | {"baseline": None}
        if search := series.get("search"):
            search["empty_pixels"] = search["pixels"]
        if phantom := series.get("phantom"):
            for version in series["versions"].values():
                for key in ("mean_margin_hu", "sd_margin_hu"):
                    widen(version["spectrum"], key, phantom["noise_slices"])
            for insert in phantom["inserts"]:
                widen(insert, "hu_margin", insert["slices"])
                before, cnr = insert["versions"][INPUT], insert["total_cnr"]
                is_sharp = (before["f50_margin_per_mm"] or math.inf) <= MOST_F50_MARGIN * (before["f50_per_mm"] or 0)
                insert["is_sure"] &= cnr >= LEAST_SURE_CNR
                insert["has_sure_f50"] = is_sharp and cnr >= LEAST_TOTAL_CNR
