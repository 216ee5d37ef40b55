"""`quietscan database build`: a CT database from a site's own scans."""

import os
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from quietscan.daemon.denoise.ct import ADAPTER as CT
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.job import Method
from quietscan.daemon.dicom.ct_slices import slices
from quietscan.daemon.dicom.header import Damaged

from .folders import files_in, object_header
from .terminal import CommandError, counted, progress_bar, say, warn

if TYPE_CHECKING:
    from quietscan.filters.ct.sampling.adaptive import SiteSlice

app = typer.Typer(no_args_is_help=True, help="Make CT patch databases.")


@app.command()
def build(
    source: Annotated[Path, typer.Argument(metavar="IN", help="Routine-dose CT: a DICOM file, or a folder tree.")],
    target: Annotated[Path, typer.Argument(metavar="OUT", help="The database file to write, such as site.npz.")],
    method: Annotated[Method, typer.Option(help="The method that will use it.")] = "adaptive",
) -> None:
    """Draw the CT filter's clean patches from a site's own routine-dose scans.

    Files that the filter would pass through are left out.
    """
    # These bring in numba, which the other commands should not wait for.
    from quietscan.filters.ct import DatabaseError
    from quietscan.filters.ct.sampling.site import build_database

    files = files_in(source)
    _check_target(target)
    used: list[Path] = []
    with progress_bar() as progress:
        try:
            database = build_database(_slices_in(progress.track(files, description="Reading"), used), method)
        except DatabaseError as error:
            raise CommandError(f"{source}: {error if used else 'no CT images in Hounsfield units found'}") from None
    database.save(target)
    say(f"{target}: {method} database from {counted(len(used), 'slice')}, digest {database.digest[:12]}")


def _check_target(target: Path) -> None:
    """Before the work and not after it. Only an earlier database is replaced, so swapped arguments destroy nothing."""
    if target.exists() and not _is_database(target):
        raise CommandError(f"{target}: exists and is not a patch database; move it or choose another OUT")
    target.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(target.parent, os.W_OK):
        raise CommandError(f"{target.parent}: cannot write there; choose another OUT")


def _is_database(path: Path) -> bool:
    if not (path.is_file() and zipfile.is_zipfile(path)):
        return False
    with zipfile.ZipFile(path) as archive:
        return "format_version.npy" in archive.namelist()


def _slices_in(files: Iterable[Path], used: list[Path]) -> Iterator["SiteSlice"]:
    """Each slice's HU, padding and spacing, noting its file in `used`."""
    from quietscan.daemon.denoise.pipeline import load_if_eligible

    for path in files:
        try:
            dataset = load_if_eligible(path, CT.name) if object_header(path) else SkipReason.OTHER_CLASS
            if not isinstance(dataset, SkipReason):
                for image in slices(dataset):
                    used.append(path)
                    yield image.hu, image.padding, image.pixel_mm
        except (Damaged, OSError) as error:
            warn(f"{path}: left out: {error}")
