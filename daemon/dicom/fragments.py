"""Encapsulated pixel data (PS3.5 A.4): an offset table and fragments, each in an item."""

from pydicom.encaps import generate_fragments, itemize_fragment

START_OF_JPEG, START_OF_JPEG_2000, END_OF_IMAGE = b"\xff\xd8\xff", b"\xff\x4f\xff\x51", b"\xff\xd9"
_START_OF_JP2_FILE = b"\0\0\0\x0cjP  "


def starts_frame(fragment: bytes) -> bool:
    """For the JPEG family. RLE has no marker."""
    return fragment.startswith((START_OF_JPEG, START_OF_JPEG_2000, _START_OF_JP2_FILE))


def encapsulated(values: list[bytes]) -> bytes:
    """The offset table and the fragments as items of even length. Padding one would put the table wrong, so it goes."""
    if any(len(value) % 2 for value in values):
        values = [b"", *(value + bytes(len(value) % 2) for value in values[1:])]
    return b"".join(map(itemize_fragment, values))


def compressed_frames(value: bytes, expected: int) -> list[bytes]:
    """Each frame's stream, told apart by its own first bytes.

    pydicom's `generate_frames` goes by the offset table, which is often wrong, or else by end markers, which it misses
    behind filler.
    """
    fragments = [fragment for fragment in list(generate_fragments(value))[1:] if fragment]
    if not any(map(starts_frame, fragments)):
        return [b"".join(fragments)] if expected == 1 and len(set(map(_start, fragments))) > 1 else fragments
    frames: list[list[bytes]] = []
    for fragment in fragments:
        if not frames or starts_frame(fragment):
            frames.append([])
        frames[-1].append(fragment)
    return [b"".join(frame) for frame in frames]


def _start(fragment: bytes) -> bytes:
    """The same for every RLE frame of an object: the number of segments, and where the first one is."""
    return fragment[:8]
