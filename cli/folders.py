"""The DICOM objects in a file or folder that a person names."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydicom.uid import MediaStorageDirectoryStorage

from quietscan.daemon.dicom.header import Damaged, Header, NotDicom, read_header
from quietscan.daemon.dicom.values import text

from .terminal import CommandError, warn


def files_in(source: Path) -> list[Path]:
    """Every regular file, in a stable order. A folder that links make reachable twice is read once."""
    if source.is_file():
        return [source]
    if not source.is_dir():
        raise CommandError(f"{source}: no such file or folder")

    def unreadable(error: OSError) -> None:
        raise error

    files, seen = [], set()
    for folder, subfolders, names in os.walk(source, onerror=unreadable, followlinks=True):
        subfolders.sort(key=lambda name: (Path(folder, name).is_symlink(), name))
        if (real := Path(folder).resolve()) in seen:
            subfolders.clear()
            continue
        seen.add(real)
        files += [path for name in sorted(names) if (path := Path(folder, name)).is_file()]
    return files


def object_header(path: Path) -> Header | None:
    """None for a stray file or a DICOMDIR. Raises Damaged."""
    try:
        header = read_header(path)
    except NotDicom:
        return None
    return None if text(header.attributes, "MediaStorageSOPClassUID") == MediaStorageDirectoryStorage else header


def require_writable(output: Path) -> None:
    """For a report or a picture, before the work that makes it."""
    if output.is_dir() or not output.parent.is_dir():
        raise CommandError(f"{output}: cannot be written; name a file in a folder that exists")
    with suppress(FileNotFoundError, NotDicom):
        with suppress(Damaged):
            read_header(output)
        raise CommandError(f"{output}: is a DICOM file and would be overwritten; choose another name")


def objects_in(source: Path) -> Iterator[tuple[Path, Header]]:
    """The whole objects, with a warning for each damaged one."""
    for path in files_in(source):
        try:
            if header := object_header(path):
                yield path, header
        except Damaged as error:
            warn(f"{path}: left out: {error}")
