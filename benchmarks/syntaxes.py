"""The room and the CPU time that a CT slice's derived image takes in each lossless syntax.

python benchmarks/syntaxes.py FOLDER_OF_CT_SLICES
"""

import sys
import tempfile
import time
from pathlib import Path

from pydicom import uid
from threadpoolctl import threadpool_limits

from quietscan.daemon.denoise.job import Settings
from quietscan.daemon.denoise.pipeline import denoise_file
from quietscan.daemon.dicom.encoding import load, save
from quietscan.daemon.dicom.pixels import set_frames, stored_frames
from quietscan.daemon.dicom.values import silence_pydicom

SLICES, ROUNDS = 5, 3
SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.RLELossless,
    uid.DeflatedExplicitVRLittleEndian,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.HTJ2KLossless,
    uid.JPEG2000Lossless,
)


def measure(originals: list[Path], syntax: uid.UID, folder: Path) -> tuple[int, int, float]:
    """The bytes of the sources and of their derived images, and the CPU time from one file to the other."""
    source, derived, source_bytes, derived_bytes, cpu_s = folder / "source", folder / "derived", 0, 0, 0.0
    for original in originals:
        dataset = load(original)
        set_frames(dataset, stored_frames(dataset), syntax)
        save(dataset, source)
        times = []
        for _ in range(ROUNDS):
            started = time.process_time()
            denoise_file(source, derived, Settings("lc-nlm"))
            times.append(time.process_time() - started)
        source_bytes += source.stat().st_size
        derived_bytes += derived.stat().st_size
        cpu_s += min(times)
    return source_bytes, derived_bytes, cpu_s


def main() -> None:
    silence_pydicom()
    files = sorted(Path(sys.argv[1]).glob("*.dcm"))
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        results = [measure(files[:: -(-len(files) // SLICES)], syntax, Path(folder)) for syntax in SYNTAXES]
    plain_bytes, _, plain_s = results[0]
    print("| Syntax | Source size, of uncompressed | Derived size, of its source | CPU time, of uncompressed |")
    print("|---|---|---|---|")
    for syntax, (source, derived, cpu_s) in zip(SYNTAXES, results, strict=True):
        print(f"| {syntax.keyword} | {source / plain_bytes:.2f} | {derived / source:.2f} | {cpu_s / plain_s:.2f} |")


if __name__ == "__main__":
    main()
