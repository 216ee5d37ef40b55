import subprocess
import sys

import pytest
from hypothesis import HealthCheck, settings

from quietscan.daemon.dicom.values import silence_pydicom
from rig.node import Node
from rig.stand import Stand

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


# Two halves of about the same compile time.
WARM_UPS = (
    "from quietscan.daemon.denoise.ct import ADAPTER; ADAPTER.warm_up()",
    "from quietscan.daemon.denoise.nm import ADAPTER; ADAPTER.warm_up();"
    "from quietscan.filters.ct import lc_nlm, phantom; lc_nlm(phantom.simulated_chest(size=32), method='paper')",
)


def pytest_sessionstart(session):
    """Compile each kernel once, rather than in several tests at the same time."""
    silence_pydicom()
    if session.config.option.numprocesses and not hasattr(session.config, "workerinput"):
        compilers = [subprocess.Popen([sys.executable, "-c", code]) for code in WARM_UPS]
        assert [compiler.wait() for compiler in compilers] == [0, 0]


@pytest.fixture
def stand(tmp_path, request):
    """Whatever a test does to a node, the node must log no unexpected error, unless the test is marked to allow it."""
    made = Stand(tmp_path)
    yield made
    made.close()
    for node in made.members:
        if isinstance(node, Node) and node.process:
            print(node.log[-6000:])
            assert "Traceback" not in node.log
            assert "unexpected error" not in node.log or request.node.get_closest_marker("failing_disk")
