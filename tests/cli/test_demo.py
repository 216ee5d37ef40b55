"""`quietscan demo`. The install test runs it on simulated scans."""

from PIL import Image

from rig.catalogue import ct_series, other, write_all
from rig.processes import quietscan


def test_the_demo_takes_a_folder(tmp_path):
    done = quietscan("demo", write_all([*ct_series(2), other()], tmp_path / "scans"), cwd=tmp_path)
    assert done.returncode == 0 and "Sent 3 objects" in done.stdout and "the PACS has 5" in done.stdout
    assert Image.open(tmp_path / "quietscan-demo.png").size == (1028, 512)
