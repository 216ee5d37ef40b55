import json
import re
from types import SimpleNamespace

import numpy as np
import pytest
from scipy import ndimage
from threadpoolctl import threadpool_limits

from quietscan.cli import workers
from quietscan.cli.evaluate import evaluate
from quietscan.cli.evaluation import ct, search, study
from quietscan.cli.evaluation.records import Search
from quietscan.cli.evaluation.versions import VERSIONS
from quietscan.filters import nm
from quietscan.filters.ct.adaptive import method

UNCHANGED = {"found": 0.8, "median_kept": 1, "worst_tenth_kept": 1, "plain_kept": 1, "false_spots": 0, "hottest": 5}
NO_TRIAL = {"width_mm": 2, "findings": 99, "plain_findings": 50, "pixels": 10**5, "empty_pixels": 10**6}


def text_of(markup):
    return " ".join(re.sub(r"<style.*?</style>|<[^>]*>", "", markup, flags=re.S).replace("&#39;", "'").split())


class InProcess(workers.Workers):
    """Does without the worker processes, which is quicker and lets a test stand in for a filter."""

    def __init__(self):
        pass

    def __exit__(self, *_):
        pass

    def run(self, description, *groups):
        return [[workers.attempt(job) for job in group] for group in groups]


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    """As in the workers. On busy cores, BLAS threads make the many small fits far slower."""
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def evaluated(tmp_path_factory):
    """Runs the command in process. The search trials take most of its time, so they are left out unless asked for."""

    def run(source, name="report", folder=None, searching=False, **options):
        folder = folder or tmp_path_factory.mktemp("evaluated")
        report, figures = folder / f"{name}.html", folder / f"{name}.json"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(study, "Workers", InProcess)
            patch.setattr(ct, "_ADDED_SLICES", 2)
            for size in ("CT_PIXELS", "PLANAR_PIXELS", "SPECT_PIXELS"):
                patch.setattr(search, size, getattr(search, size) // 4)
            for trials in ("CT_TRIALS", "PLANAR_TRIALS", "SPECT_TRIALS"):
                patch.setattr(search, trials, 1)
            for module, trial in () if searching else ((ct, "search_ct"), (study, "search_nm")):
                patch.setattr(module, trial, lambda *_: Search(**NO_TRIAL, versions=dict.fromkeys(VERSIONS, UNCHANGED)))
            evaluate(source, report, figures=figures, **options)
        page, found = report.read_text(), json.loads(figures.read_text(), parse_constant=pytest.fail)
        words, first_page = text_of(page), text_of(page.partition("<article")[0])
        return SimpleNamespace(figures=found, json=figures, page=page, words=words, first_page=first_page)

    return run


@pytest.fixture
def run(evaluated, tmp_path, capsys):
    def run(source, name="report", **options):
        done = evaluated(source, name, tmp_path, **options)
        done.out, done.err = capsys.readouterr()
        return done

    return run


@pytest.fixture(scope="module")
def no_ct_filter():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(method, "denoise", lambda hu, *_: hu.copy())
        yield


@pytest.fixture
def ct_filter(no_ct_filter, monkeypatch):
    """Puts a function of the HU in the CT filter's place, or a Gaussian of an SD in pixels. At first, no filter."""

    def use(stand_in):
        function = stand_in if callable(stand_in) else lambda hu: ndimage.gaussian_filter(hu, stand_in)
        monkeypatch.setattr(method, "denoise", lambda hu, *_: np.array(function(hu), np.float32))

    return use


@pytest.fixture
def nm_filter(monkeypatch):
    """Puts a function of a stack's counts in the NM filter's place. At first there is none."""

    def use(function):
        monkeypatch.setattr(nm, "aar", lambda counts, **_: function(counts.astype(float)))

    use(np.copy)
    return use
