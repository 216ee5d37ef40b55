"""The evaluation as one HTML page that needs nothing else, and prints on A4 or Letter."""

from functools import cache

from jinja2 import Environment

from ...charts import environment as page_environment
from ..checks import FEWEST_FINDINGS, is_judged_itself
from ..ct_jobs import EXAMPLE_MM
from ..nm import CURVE_PARTS
from ..phantom import INSERT_TASK_MM, LEAST_TOTAL_CNR
from ..structure import THICKEST_MM
from ..study import Evaluation
from ..tolerances import Tolerances
from ..versions import STRENGTHS, VERSIONS
from . import charts, formats, panels
from .notices import notices, title, worst


@cache
def _environment() -> Environment:
    environment = page_environment(__name__)
    environment.filters |= formats.FILTERS | {"titled": title}
    environment.tests |= {"judged_itself": is_judged_itself}
    environment.globals |= {
        "charts": charts,
        "panels": panels,
        "worst": worst,
        "notices": notices,
        "TOLERANCES": dict(sorted(Tolerances.model_fields.items(), key=lambda item: "baseline" not in item[0])),
        "STRENGTHS": STRENGTHS,
        "VERSIONS": VERSIONS,
        "CURVE_PARTS": CURVE_PARTS,
        "THICKEST_MM": THICKEST_MM,
        "EXAMPLE_MM": EXAMPLE_MM,
        "FEWEST_FINDINGS": FEWEST_FINDINGS,
        "INSERT_TASK_MM": INSERT_TASK_MM,
        "LEAST_TOTAL_CNR": LEAST_TOTAL_CNR,
    }
    return environment


def as_html(evaluation: Evaluation) -> str:
    download = panels.data_url("application/json", evaluation.figures.model_dump_json().encode())
    return (
        _environment()
        .get_template("report.html")
        .render(evaluation=evaluation, run=evaluation.figures, download=download)
    )
