"""Whether a rule would filter an image, from what a query tells of it. What the archive leaves out counts in favour."""

import re
from collections.abc import Collection, Container, Iterable

from pydicom import Dataset

from ..config.peers import Destination, DicomDestination
from ..config.rules import AGE, CALLED, CALLING, PLANE, Condition
from ..config.schema import Config
from ..denoise.adapter import Adapter
from ..denoise.eligibility import SkipReason, is_own_output
from ..denoise.table import FILTERS
from ..dicom.uids import is_hashed_uid
from ..dicom.values import text, texts, words
from ..route import Origin
from .source import Level

# An archive may fail a query over a key of another level.
_OF_A_STUDY = re.compile(r"Patient(?!Position|Orientation)|Study|Accession|Referring|Admitting|OtherPatient")
_OF_A_SERIES = re.compile(
    r"Series|Modality$|BodyPart|ProtocolName|StationName|Manufacturer|Institution|Performed|Performing|Operators"
)
_FOR_ELIGIBILITY = ("SeriesDescription", "SOPClassUID", "ImageType", "DerivationDescription", "CorrectedImage")
_READ_FOR = {PLANE: ("ImageOrientationPatient",), AGE: (AGE, "PatientBirthDate", "StudyDate"), CALLING: (), CALLED: ()}
# Where their absence would rule an image out.
_FAVOURABLE = {
    "ImageType": ["ORIGINAL", "PRIMARY", "STATIC", "EMISSION"],
    "ContrastBolusAgent": ["unknown"],
    "PixelSpacing": ["1", "1"],
}


def origin_of(config: Config, name: str) -> Origin:
    """As whom a destination's images come when they are fetched."""
    destination = config.destinations[name]
    called = config.calling_title(destination) if isinstance(destination, DicomDestination) else config.listen.ae_title
    return Origin(destination.ae_title or name, called, frozenset([name]))


def keys_at(level: Level, config: Config) -> list[str]:
    """What to ask for, so that the rules and the filters can judge."""
    return sorted(keyword for keyword in _keywords(config) if _level_of(keyword) == level)


def _keywords(config: Config) -> set[str]:
    in_rules = (condition.keyword for rule in config.rules for condition in rule.match)
    return {*_FOR_ELIGIBILITY, *(read for keyword in in_rules for read in _READ_FOR.get(keyword, [keyword]))}


def _level_of(keyword: str) -> Level:
    return "STUDY" if _OF_A_STUDY.match(keyword) else "SERIES" if _OF_A_SERIES.match(keyword) else "IMAGE"


def skip_reason(config: Config, name: str, *answers: Dataset) -> SkipReason | None:
    """None if it may be filtered. `answers` are those about its study, its series and, if there is one, itself."""
    known = _for_filters(answers)
    told = _as_dataset(_told(answers, _keywords(config)))
    titles = _titles(config.destinations[name], origin_of(config, name))

    def verdict(condition: Condition) -> bool | None:
        values, numbers = (titles[condition.keyword], None) if condition.keyword in titles else condition.read(told)
        # An age that is told by the birth date alone decides a range, but not a pattern for Patient's Age.
        has_pattern = any(isinstance(choice, str) for choice in condition.wanted + condition.excluded)
        return condition.holds(values, numbers) if values or (numbers and not has_pattern) else None

    if is_own_output(known):
        return SkipReason.OWN_OUTPUT
    reason = SkipReason.NO_RULE
    for rule in config.rules:
        verdicts = list(map(verdict, rule.match))
        if False in verdicts:
            continue
        if rule.settings:
            if not (unfit := _unfit(FILTERS[rule.filter], known, rule.settings.despite)):
                return None
            reason = unfit
        elif None not in verdicts and reason is SkipReason.NO_RULE:
            reason = SkipReason.NO_FILTER
        if None not in verdicts:
            break
    return reason


def could_be_filtered(*answers: Dataset) -> bool:
    """Whether some filter could take it, whatever the rules say."""
    known = _for_filters(answers)
    return not is_own_output(known) and not all(
        _unfit(one, known, [SkipReason.MEASUREMENT]) for one in FILTERS.values()
    )


def _told(answers: Iterable[Dataset], keywords: Collection[str]) -> dict[str, list[str]]:
    return {keyword: values for answer in answers for keyword in keywords if (values := texts(answer, keyword))}


def _for_filters(answers: Iterable[Dataset]) -> Dataset:
    """Only some attributes, since a filter might judge wrongly by a part of the rest."""
    return _as_dataset(_FAVOURABLE | _told(answers, (*_FOR_ELIGIBILITY, *_FAVOURABLE)))


def _as_dataset(told: dict[str, list[str]]) -> Dataset:
    dataset = Dataset()
    for keyword, values in told.items():
        dataset.add_new(keyword, "LO", values)
    return dataset


def _unfit(adapter: Adapter, known: Dataset, despite: Container[SkipReason]) -> SkipReason | None:
    is_its_class = text(known, "SOPClassUID") in ("", *adapter.classes)
    reason = adapter.skip_by_header(known) if is_its_class else SkipReason.OTHER_CLASS
    return None if reason in despite else reason


def _titles(destination: Destination, origin: Origin) -> dict[str, list[str]]:
    """A PACS with several titles may send under any of them."""
    is_open = isinstance(destination, DicomDestination) and destination.sends_from
    return {CALLED: [origin.called], CALLING: [] if is_open else [origin.calling]}


def looks_derived(study: str, series: Dataset, images: list[Dataset]) -> bool:
    """Whether it is a node's output, though neither the history nor the archive says so.

    Derived UIDs are version 5 UUIDs, which scanners do not make. An anonymiser may, but then for the study's UID too.
    """
    if any(words(image, "ImageType").startswith("ORIGINAL") for image in images):
        return False
    is_named_so = "DENOISED" in words(series, "SeriesDescription")
    return is_hashed_uid(text(series, "SeriesInstanceUID")) and (is_named_so or not is_hashed_uid(study))
