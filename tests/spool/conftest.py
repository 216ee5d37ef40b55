from contextlib import ExitStack, closing

import pytest

from rig.simulation import SimulatedSpool, Simulation


@pytest.fixture
def spool(tmp_path):
    with closing(SimulatedSpool(tmp_path / "spool")) as made:
        yield made


@pytest.fixture
def simulate(tmp_path):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(closing(Simulation(tmp_path / "spool", **settings)))
