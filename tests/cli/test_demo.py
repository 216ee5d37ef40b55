"""`quietscan demo`."""

import numpy as np
from PIL import Image

from rig.catalogue import ct, enhanced_ct, other, write_all
from rig.processes import quietscan


def test_the_demo_simulates_a_study_and_shows_it_smoother(tmp_path):
    done = quietscan("demo", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "the PACS has 26" in done.stdout
    assert "12 derived objects" in done.stdout
    before, after = np.hsplit(np.asarray(Image.open(tmp_path / "quietscan-demo.png"), float), 2)
    assert np.abs(np.diff(after)).mean() < 0.7 * np.abs(np.diff(before)).mean()


def test_the_demo_takes_a_folder(tmp_path):
    done = quietscan("demo", write_all([ct(), enhanced_ct([(1, 0)]), other()], tmp_path / "scans"), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Sent 3 objects" in done.stdout
    assert "the PACS has 5" in done.stdout
    assert Image.open(tmp_path / "quietscan-demo.png").size == (1028, 512)
