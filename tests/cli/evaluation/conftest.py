import json
import re
from types import SimpleNamespace

import pytest
from scipy import ndimage

from quietscan.cli.evaluate import evaluate
from quietscan.cli.evaluation import ct_jobs, study, workers


class InProcess(workers.Workers):
    def run(self, description, *groups):
        return [[workers._attempt(job) for job in group] for group in groups]


@pytest.fixture(scope="module")
def in_process():
    """Does without the worker processes, which is quicker and lets a test stand in for a filter."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study, "Workers", InProcess)
        yield


@pytest.fixture
def run(tmp_path, in_process, capsys):
    def run(source, name="report", **options):
        report, figures = tmp_path / f"{name}.html", tmp_path / f"{name}.json"
        evaluate(source, report, figures=figures, **options)
        page, printed = report.read_text(), capsys.readouterr()
        words = " ".join(re.sub(r"<style.*?</style>|<[^>]*>", "", page, flags=re.S).split())
        found = json.loads(figures.read_text(), parse_constant=pytest.fail)
        return SimpleNamespace(figures=found, json=figures, page=page, words=words, out=printed.out, err=printed.err)

    return run


@pytest.fixture
def ct_filter(monkeypatch):
    """Puts a Gaussian in the CT filter's place, with this SD in pixels at every strength. Its answers are known."""

    def use(sd_pixels):
        monkeypatch.setattr(ct_jobs, "lc_nlm", lambda hu, **_: ndimage.gaussian_filter(hu, sd_pixels))

    use(0)
    return use
