from contextlib import ExitStack, closing

import pytest

from rig.simulation import Simulation


@pytest.fixture
def simulate(tmp_path):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(closing(Simulation(tmp_path / "spool", **settings)))
