import pytest
from hypothesis import HealthCheck, settings

from quietscan.daemon.dicom.values import silence_pydicom
from quietscan.daemon.process.worker import Worker
from rig.node import Node
from rig.stand import Stand

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_sessionstart(session):
    """Compile the kernels once, rather than in the first few nodes at the same time."""
    silence_pydicom()
    if session.config.option.numprocesses and not hasattr(session.config, "workerinput"):
        worker = Worker()
        worker.warm_up()
        worker.close()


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
