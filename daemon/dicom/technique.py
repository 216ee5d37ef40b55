"""How an image was acquired and reconstructed, wherever its SOP class records that."""

import math
import mmap
import re
import struct
import unicodedata
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import cached_property, lru_cache
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import TypeVar

from pydicom import Dataset
from pydicom.datadict import dictionary_description
from pydicom.dataelem import DataElement
from pydicom.filereader import read_sequence_item
from pydicom.tag import Tag

from .header import Header
from .values import IDENTIFIERS, frame_count, header_number, items, new_item, text, texts, without_identifiers

ANYTHING = re.compile(".+")
PLANES = ("sagittal", "coronal", "axial")  # by the patient's axis that is normal to each
DATES = ("StudyDate", "SeriesDate", "AcquisitionDate", "ContentDate")
_PHANTOMS_CM = {"113690": 16, "113691": 32}  # PS3.16 CID 4052
_PER_FRAME_GROUPS = 0x52009230
_CTDI_VOL = re.compile(rb"\x18\0\x45\x93(?:FD\x08\0|\x08\0\0\0)(.{8})", re.DOTALL)  # in either little endian syntax
_TRADE_WORD = re.compile(
    "HEAD|BRAIN|SKULL|NECK|CHEST|THORAX|LUNG|HEART|ABDO(MEN)?|PELVIS|BODY|HAND|FOOT|BONE|CHILD|TOMO|PERFUSION|LOW|DOSE"
    "|ROUTINE|TEST|PHANTOM|WATER|PATIENT|NONE",
    re.IGNORECASE,
)
_IN_A_YEAR = {"": 1, "Y": 1, "M": 12, "W": 365.25 / 7, "D": 365.25}
_Verdict = TypeVar("_Verdict")

_NO_AGENT = ("", "-", "0", "N", "NO", "NON", "NONE", "NO CONTRAST", "NA", "N/A", "WITHOUT", "W/O", "NATIV", "NATIVE")


class Technique:
    """An object's attributes, from its functional groups and its top level alike.

    A classic image has Slice Thickness or Scan Options at its top level. An enhanced one has them in a shared or
    per-frame macro, and a legacy converted one may have them among its unassigned attributes.
    """

    def __init__(self, dataset: Dataset, per_frame: bool = True) -> None:
        self._dataset = dataset
        self._macros: dict[int, list[Dataset]] = defaultdict(list)
        self._read: dict[str, list[str]] = {}  # the receiving thread asks for some many times, for each image
        shared = items(dataset, "SharedFunctionalGroupsSequence")
        for group in shared + (items(dataset, "PerFrameFunctionalGroupsSequence") if per_frame else []):
            for macro in macros_in(group):
                for tag in macro.keys():  # noqa: SIM118
                    self._macros[int(tag)].append(macro)

    def values(self, keyword: str) -> list[str]:
        """Each distinct value that the frames have, the first frame's first. The top level's comes last."""
        if keyword not in self._read:
            macros = self._macros.get(int(Tag(keyword)), ()) if self._macros else ()
            found = dict.fromkeys([text(holder, keyword) for holder in (*macros, self._dataset)])
            self._read[keyword] = [value for value in found if value]
        return self._read[keyword]

    def text(self, keyword: str) -> str:
        """The first frame's value; empty if there is none."""
        return next(iter(self.values(keyword)), "")

    def number(self, keyword: str) -> float | None:
        """The first frame's first value; None if it is absent or no number."""
        return header_number(self.text(keyword).partition("\\")[0])

    def words(self, *keywords: str) -> str:
        """Every frame's values, as `values.words` gives them, with a backslash between two."""
        return "\\".join(value for keyword in keywords for value in self.values(keyword)).upper().replace("_", " ")

    def sign(self, pattern: re.Pattern[str], *keywords: str) -> str:
        """The first of these attributes whose `words` match, with the match as it is written; empty if none does."""
        for keyword in keywords:
            if match := pattern.search(words := self.words(keyword)):
                written = "\\".join(self.values(keyword))
                word = written[match.start() : match.end()] if len(written) == len(words) else match[0]
                return f'{dictionary_description(keyword)} has "{word.strip(chr(92))[:64]}"'
        return ""

    @property
    def normal(self) -> tuple[float, ...] | None:
        """The first frame's unit normal, without its signs; None if it has no usable orientation."""
        return _normal(self.text("ImageOrientationPatient"))

    @property
    def plane(self) -> str:
        """The nearest of `PLANES`, or empty."""
        return PLANES[normal.index(max(normal))] if (normal := self.normal) else ""

    @cached_property
    def is_cross_section(self) -> bool:
        """Whether it lies as the beam did: axial within a gantry's tilt, or within 5° if it may be a reformat."""
        most_deg = 5 if self.words("ImageType").startswith("DERIVED") else 31
        return (normal := self.normal) is not None and normal[2] >= math.cos(math.radians(most_deg))

    @cached_property
    def phantom_cm(self) -> int:
        """The diameter of the phantom to which its CTDIvol refers; 0 if it does not say."""
        keyword = "CTDIPhantomTypeCodeSequence"
        holders = (*self._macros.get(int(Tag(keyword)), ())[:1], self._dataset)
        codes = (text(code, "CodeValue") for holder in holders for code in items(holder, keyword))
        return _PHANTOMS_CM.get(next(codes, ""), 0)

    @property
    def has_contrast(self) -> bool:
        if self.words("ContrastBolusAgent") not in _NO_AGENT:
            return True
        administered = self.words("ContrastBolusAgentAdministered")
        return "YES" in administered if administered else bool(items(self._dataset, "ContrastBolusAgentSequence"))


@lru_cache(maxsize=64)
def _normal(orientation: str) -> tuple[float, ...] | None:
    cosines = [value for value in map(header_number, orientation.split("\\")) if value is not None]
    if len(cosines) != 6:
        return None
    a, b, c, d, e, f = cosines
    normal = b * f - c * e, c * d - a * f, a * e - b * d
    length = math.hypot(*normal)
    return tuple(abs(part) / length for part in normal) if 0.5 < length < 2 else None


def cached_by(*keywords: str) -> Callable[[Callable[[Technique], _Verdict]], Callable[[Technique], _Verdict]]:
    """For a function of these attributes and `has_contrast` alone, so that it runs once for a series' like images."""

    def decorate(judge: Callable[[Technique], _Verdict]) -> Callable[[Technique], _Verdict]:
        @lru_cache(maxsize=128)
        def judged(has_contrast: bool, *values: tuple[str, ...]) -> _Verdict:
            excerpt = Technique(Dataset())
            excerpt._read = dict(zip(keywords, map(list, values), strict=True))
            excerpt._read["ContrastBolusAgent"] = ["YES"] * has_contrast
            return judge(excerpt)

        return lambda technique: judged(technique.has_contrast, *(tuple(technique.values(key)) for key in keywords))

    return decorate


def with_first_items(header: Header) -> Dataset:
    """Its attributes, with the CTDI phantom and the first frame's functional groups, which a header otherwise lacks."""
    if not header.openings:
        return header.attributes
    dataset, encodings = Dataset(dict(header.attributes.items())), header.attributes.original_character_set
    dataset.set_original_encoding(header.attributes.original_encoding[0], True, encodings)
    for tag, opening in header.openings.items():
        with suppress(Exception):  # as in `values.texts`; it then counts as absent
            item = read_sequence_item(BytesIO(opening), False, opening.startswith(b"\xfe\xff"), encodings)
            for key in list(item.keys()) if item else ():
                with suppress(Exception):
                    item[key]  # type: ignore[index]  # which converts it, as `macros_in` needs
            dataset.add_new(tag, "SQ", [item] if item else [])
    return dataset


def names_patient(words: str, dataset: Dataset, is_station: bool = False) -> bool:
    """Whether the name of a scanner or a protocol may hold one of the data set's identifiers.

    These are taken for chance: an initial or an ID such as "2", a name within a trade word, as Thor is in "Thorax",
    and one short identifier that runs on from a station's other letters, as Mary does in "STMARYCT1".
    """
    values = [one for key in IDENTIFIERS for value in texts(dataset, key) for one in (value, value.lstrip("0"))]
    names = [name for keyword in IDENTIFIERS if "Name" in keyword for name in texts(dataset, keyword)]
    parts = [part for name in names for part in re.split(r"[\^=\s,]+", name) if part.isalpha() or len(part) > 3]
    telling = [value for value in (*values, *(name.replace("^", " ").strip() for name in names)) if len(value) > 3]
    telling += [part for part in parts if len(part) > 2 or not part.isascii()]
    words = _as_typed(words)
    trade = " ".join(match[0] for match in _TRADE_WORD.finditer(words))
    found = [one for one in set(map(_as_typed, telling)) if words.count(one) > trade.count(one)]
    if is_station and len(found) == 1 and re.fullmatch(r"[a-z]{4}|\d{4,5}", found[0]):
        found *= bool(re.search(f"(?<![a-z]){found[0]}(?![a-z])", words))
    born = re.sub(r"\D", "", text(dataset, "PatientBirthDate"))[:8]
    if not (found or (born and born[:4] in words)):  # as is usual
        return False
    return without_identifiers(words, new_item(OtherPatientIDs=found, PatientBirthDate=born)) != words


def _as_typed(words: str) -> str:
    """Without case or accents."""
    return re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", words.casefold()))


def frame_doses(header: Header, path: Path) -> list[float]:
    """Each frame's CTDIvol from the per-frame groups, or none unless all have one. Parsing them would take too long."""
    frames, opening = frame_count(header.attributes), header.openings.get(_PER_FRAME_GROUPS, b"")
    found = _CTDI_VOL.findall(opening)[:frames]
    if 0 < len(found) < frames:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
            start = content.find(opening)  # which fails if the file is deflated
            found = [match[1] for match in islice(_CTDI_VOL.finditer(content, start), frames * (start >= 0))]
    return [struct.unpack("<d", value)[0] for value in found] if len(found) == frames else []


def age_years(dataset: Dataset) -> float | None:
    """The patient's age at the scan, from Patient's Age or else the birth date."""
    if age := re.fullmatch(r"(\d{1,3}) ?([DWMY]?)", text(dataset, "PatientAge").upper()):
        return int(age[1]) / _IN_A_YEAR[age[2]]
    born, scanned = _day(dataset, "PatientBirthDate"), next(filter(None, (_day(dataset, key) for key in DATES)), None)
    if not (born and scanned and born <= scanned):
        return None
    return scanned.year - born.year + (scanned.month - born.month + (scanned.day - born.day) / 31) / 12


def _day(dataset: Dataset, keyword: str) -> date | None:
    with suppress(ValueError):
        return date.fromisoformat(re.sub(r"\D", "", text(dataset, keyword)))
    return None


def macros_in(group: Dataset) -> list[Dataset]:
    """The items of the sequences in one item of a functional groups sequence."""
    sequences = (element for element in group.values() if isinstance(element, DataElement) and element.VR == "SQ")
    return [macro for sequence in sequences for macro in sequence.value]
