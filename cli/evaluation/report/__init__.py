"""The evaluation as one HTML page that needs nothing else, and prints on A4 or Letter."""

import json
from functools import cache

from jinja2 import Environment

from ...charts import environment as page_environment
from ..ct_jobs import EXAMPLE_MM
from ..nm import CURVE_PARTS
from ..phantom import INSERT_TASK_MM, LEAST_TOTAL_CNR
from ..study import Evaluation
from ..tolerances import FEWEST_FINDINGS, Tolerances, has_sure_f50, is_judged_itself, task_name, worst
from ..versions import STRENGTHS, VERSIONS
from . import charts, formats, panels
from .notices import notices


@cache
def _environment() -> Environment:
    environment = page_environment(__name__)
    environment.filters |= formats.FILTERS | {"task_name": task_name}
    environment.tests |= {"sure_f50": has_sure_f50, "judged_itself": is_judged_itself}
    environment.globals |= {
        "charts": charts,
        "panels": panels,
        "worst": worst,
        "notices": notices,
        "TOLERANCES": Tolerances.model_fields,
        "STRENGTHS": STRENGTHS,
        "VERSIONS": VERSIONS,
        "CURVE_PARTS": CURVE_PARTS,
        "EXAMPLE_MM": EXAMPLE_MM,
        "FEWEST_FINDINGS": FEWEST_FINDINGS,
        "INSERT_TASK_MM": INSERT_TASK_MM,
        "LEAST_TOTAL_CNR": LEAST_TOTAL_CNR,
    }
    return environment


def as_html(evaluation: Evaluation) -> str:
    download = panels.data_url("application/json", json.dumps(evaluation.figures).encode())
    return (
        _environment()
        .get_template("report.html")
        .render(evaluation=evaluation, run=evaluation.figures, download=download)
    )
