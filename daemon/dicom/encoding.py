"""Whole objects in memory: loading, saving, and changing the transfer syntax without changing a value."""

import zlib
from collections.abc import Iterable
from pathlib import Path

from pydicom import Dataset, uid

from .errors import Damaged
from .header import read_whole
from .pixels import decompress, decompress_icons, is_compressed, pixel_bytes, set_frames, stored_frames, stored_range
from .syntaxes import is_decoded
from .values import text
from .writer import encoded, file_meta, written_tags

__all__ = ["file_opening", "load", "require_written", "save", "stored_frames", "stored_range", "transcode"]

_DEFLATE_LEVEL = 1  # the default takes four times as long over a CT slice, for 2% less


def file_opening(sop_class: str, sop_instance: str, syntax: str) -> bytes:
    """What goes before an encoded data set to make it a DICOM file."""
    return bytes(128) + b"DICM" + file_meta(sop_class, sop_instance, syntax)


def load(path: Path) -> Dataset:
    """The object in little endian. Its pixels stay compressed. Raises NotDicom or Damaged."""
    return read_whole(path).attributes


def save(dataset: Dataset, path: Path) -> None:
    """Write it in the syntax that its file meta names."""
    syntax = dataset.file_meta.TransferSyntaxUID
    for tag in written_tags(dataset):
        if tag < 0x00030000:  # a command or file meta element that a careless writer left in
            del dataset[tag]
    pieces: Iterable[bytes] = encoded(dataset, implicit=syntax == uid.ImplicitVRLittleEndian)
    if syntax == uid.DeflatedExplicitVRLittleEndian:
        deflated = zlib.compress(b"".join(pieces), _DEFLATE_LEVEL, -zlib.MAX_WBITS)
        pieces = (deflated, bytes(len(deflated) % 2))
    with path.open("wb") as file:
        file.write(file_opening(text(dataset, "SOPClassUID"), text(dataset, "SOPInstanceUID"), syntax))
        file.writelines(pieces)


def require_written(dataset: Dataset, path: Path) -> None:
    """Read back what `save` wrote. Raises Damaged unless all of it is there, and sound."""
    try:
        written = read_whole(path)
    except Damaged as error:
        raise Damaged(f"the copy that was written is not whole: {error}") from None
    if written.flawed or written_tags(written.attributes) != written_tags(dataset):
        raise Damaged("the copy that was written is not whole")
    pixels = pixel_bytes(dataset)
    if pixel_bytes(written.attributes) != pixels + bytes(len(pixels) % 2):
        raise Damaged("the copy that was written has other pixels")


def transcode(source: Path, target: Path, syntax: str) -> None:
    """Write the object with the same UID and the same pixel values, and with sound framing.

    `syntax` is one of its `transcoding_targets`, or its own, which leaves compressed pixels as they are.
    """
    dataset, new = load(source), uid.UID(syntax)
    old = dataset.file_meta.TransferSyntaxUID
    if new != old and not is_decoded(old):
        raise Damaged("its transfer syntax is one that quietscan does not decode")
    if new != old or (is_decoded(old) and not old.is_compressed):
        decompress_icons(dataset, old)
        if new.is_compressed:
            set_frames(dataset, stored_frames(dataset), new)
        elif is_compressed(dataset):
            decompress(dataset, old)
    dataset.file_meta.TransferSyntaxUID = new
    save(dataset, target)
    require_written(dataset, target)  # it may become the archive's only copy
