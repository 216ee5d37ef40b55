"""Which transfer syntaxes can be decoded, which a derived image is written in, and which an object can change to."""

from pydicom import uid
from pydicom.uid import UID

UNCOMPRESSED = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)

# For each syntax that can be decoded, the one for its derived images: itself, or its nearest lossless relative.
DERIVED_SYNTAXES = {
    **{syntax: syntax for syntax in UNCOMPRESSED},
    uid.ExplicitVRBigEndian: uid.ExplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian: uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless: uid.RLELossless,
    uid.JPEGLossless: uid.JPEGLossless,
    **dict.fromkeys((uid.JPEGLosslessSV1, uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit), uid.JPEGLosslessSV1),
    **dict.fromkeys((uid.JPEGLSLossless, uid.JPEGLSNearLossless), uid.JPEGLSLossless),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), uid.JPEG2000Lossless),
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2K), uid.HTJ2KLossless),
    uid.HTJ2KLosslessRPCL: uid.HTJ2KLosslessRPCL,
}

# Smallest first, except that JPEG 2000 takes six times the CPU of the two before it.
_WIDELY_TAKEN_LOSSLESS = (uid.JPEGLSLossless, uid.JPEGLosslessSV1, uid.JPEG2000Lossless, uid.RLELossless)


def is_decoded(syntax: str) -> bool:
    return syntax in DERIVED_SYNTAXES


def transcoding_targets(syntax: str, derived: bool) -> tuple[UID, ...]:
    """The other syntaxes that `encoding.transcode` can write an object in, best first.

    Only a derived image is compressed again. It is known to be greyscale in 8 or 16 bits, which every encoder takes.
    """
    if not is_decoded(syntax):
        return ()
    compressed = _WIDELY_TAKEN_LOSSLESS if derived and syntax not in UNCOMPRESSED else ()
    return tuple(target for target in (*compressed, *UNCOMPRESSED) if target != syntax)
