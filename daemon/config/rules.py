"""A routing rule, and the conditions of its `match`."""

import fnmatch
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, ValidationInfo, model_validator
from pydicom import Dataset
from pydicom.datadict import dictionary_VR, keyword_dict

from ..denoise.job import Method, Settings, Strength
from ..denoise.naming import MAX_IS, check_description
from ..denoise.table import FILTERS
from ..dicom.technique import PLANES, Technique, age_years
from ..dicom.values import as_number, header_number, texts
from .fields import AnyCase, FilePath, Name, Problem, Section, one_or_many, suggestion

CALLING, CALLED, PLANE, AGE = "CallingAETitle", "CalledAETitle", "Plane", "PatientAge"
NO_ATTRIBUTES = (CALLING, CALLED, PLANE)  # the keys that are not DICOM keywords
SENDER = "sender"  # in `to` and `derived_to`, the destination that the image came from, unless one has this name
_NUMERIC_VRS = {"DS", "FD", "FL", "IS", "SL", "SS", "SV", "UL", "US", "UV", "US or SS"}
_TEXT_VRS = {"AE", "AS", "CS", "DA", "DT", "LO", "LT", "PN", "SH", "ST", "TM", "UC", "UI", "UR", "UT"}
_KEYWORDS = {keyword.lower(): keyword for keyword in (*keyword_dict, *NO_ATTRIBUTES) if keyword} | {
    "calling_ae_title": CALLING,
    "called_ae_title": CALLED,
}


def folded(value: str) -> str:
    return "\\".join(part.strip(" \0") for part in value.casefold().split("\\"))


def wildcard_matches(pattern: str, value: str) -> bool:
    """`*` and `?` are the only special characters. Letter case and padding do not count."""
    return fnmatch.fnmatchcase(folded(value), folded(pattern).replace("[", "[[]"))


Range = tuple[float, float]
Choice = str | Range  # a pattern, or the ends of a range


def fits(choice: Choice, values: Sequence[str]) -> bool:
    """For any one of an attribute's values, or for all of them joined by backslashes."""
    if isinstance(choice, str):
        return any(wildcard_matches(choice, value) for value in {*values, "\\".join(values)})
    return any(choice[0] <= number <= choice[1] for value in values if (number := header_number(value)) is not None)


@dataclass(frozen=True)
class Condition:
    keyword: str
    wanted: tuple[Choice, ...]  # one must fit, if there are any
    excluded: tuple[Choice, ...]  # none may fit

    def holds(self, values: Sequence[str], numbers: Sequence[str] | None = None) -> bool:
        """Ranges are compared with `numbers`, if it is given."""

        def is_met(choice: Choice) -> bool:
            return fits(choice, values if numbers is None or isinstance(choice, str) else numbers)

        return not any(map(is_met, self.excluded)) and (not self.wanted or any(map(is_met, self.wanted)))

    def read(self, dataset: Dataset) -> tuple[list[str], list[str] | None]:
        """The arguments for `holds`. Not for the AE titles, which are in no data set."""
        if self.keyword == PLANE:
            return [plane] if (plane := Technique(dataset).plane) else [], None
        values = texts(dataset, self.keyword)
        if self.keyword == AGE:
            return values, [] if (years := age_years(dataset)) is None else [str(years)]
        return values, None


def _range(written: dict[object, object], key: str) -> Range:
    bounds = {name: as_number(value) if isinstance(value, str) else None for name, value in written.items()}
    if not bounds or not bounds.keys() <= {"min", "max"} or None in bounds.values():
        raise Problem("write {not: VALUE}, or a range as {min: 0.5, max: 2}; either end may be left out", key)
    lowest, highest = bounds.get("min", float("-inf")), bounds.get("max", float("inf"))
    assert lowest is not None and highest is not None
    if lowest > highest:
        raise Problem("min is above max, so nothing can match; swap them", key)
    return lowest, highest


def _condition(key: str, written: object) -> Condition:
    keyword = _KEYWORDS.get(key.lower())
    if key.lower() == "not":
        raise Problem("goes under a keyword, as in BodyPartExamined: {not: [HEAD, BRAIN]}", key)
    if keyword is None:
        raise Problem(f"not a DICOM keyword; {suggestion(key[:80], _KEYWORDS.values())}", key)
    vr = "CS" if keyword in NO_ATTRIBUTES else dictionary_VR(keyword)
    if vr not in _NUMERIC_VRS | _TEXT_VRS:
        raise Problem("sequences and binary values cannot be matched; use a text or number attribute", key)
    wanted, excluded = [], []
    for entry in _entries(written):
        if isinstance(entry, dict) and "not" in entry:
            excluded += [_choice(choice, vr, key) for choice in _entries(entry["not"])]
            if bounds := {name: value for name, value in entry.items() if name != "not"}:
                wanted.append(_choice(bounds, vr, key))
        else:
            wanted.append(_choice(entry, vr, key))
    for choice in (*wanted, *excluded) if keyword == PLANE else ():
        if not any(fits(choice, [plane]) for plane in (*PLANES, "")):
            raise Problem(f"not a plane; {suggestion(str(choice), PLANES)}", key)
    if keyword == AGE:
        return Condition(keyword, tuple(map(_in_years, wanted)), tuple(map(_in_years, excluded)))
    return Condition(keyword, tuple(wanted), tuple(excluded))


def _in_years(choice: Choice) -> Choice:
    """A patient is 17 until the 18th birthday, so that no age falls between `{max: 17}` and `{min: 18}`."""
    if isinstance(choice, str):
        return choice if (years := as_number(choice)) is None else _in_years((years, years))
    return choice[0], math.nextafter(choice[1] + 1, 0) if choice[1].is_integer() else choice[1]


def _entries(written: object) -> list[object]:
    return written if isinstance(written, list) and written else [written]


def _choice(written: object, vr: str, key: str) -> Choice:
    if isinstance(written, dict):
        return _range(written, key)
    if not isinstance(written, str):
        raise Problem('write a value, a list of values or a range; "" matches an empty or absent attribute', key)
    if vr not in _NUMERIC_VRS or not written or set(written) & set("*?\\"):
        return written
    if (number := as_number(written)) is None:
        raise Problem(f'"{written}" is not a number; write one like 1.25, or a range like {{min: 0.5, max: 2}}', key)
    return number, number


def _conditions(written: object) -> tuple[Condition, ...]:
    if not isinstance(written, dict):
        raise ValueError("write keywords with values, such as {Modality: CT}; {} matches everything")
    return tuple(_condition(str(key), value) for key, value in written.items())


def check_database(path: Path, method: Method) -> None:
    """Raises ValueError if the file is not a patch database for this method."""
    from quietscan.filters.ct import load_database  # brings in numba, which the node otherwise leaves to its workers

    load_database(path, method)


def _filter_name(name: str) -> str:
    if name not in (choices := (*FILTERS, "none")):
        raise ValueError(f"not one of the choices; {suggestion(name, choices)}")
    return name


Destinations = Annotated[Annotated[tuple[str, ...], Field(min_length=1)] | None, BeforeValidator(one_or_many)]
_WITH_ANY_FILTER = ("filter_measurements", "derived_to", "series_description", "series_number", "series_number_offset")


def _unsigned(written: object) -> object:
    if isinstance(written, str) and written.strip().startswith("+"):
        raise ValueError("write the number alone; to add to the source's number, use series_number_offset")
    return written


class Rule(Section):
    name: Name
    match: Annotated[tuple[Condition, ...], PlainValidator(_conditions)]
    filter: Annotated[str, AnyCase, AfterValidator(_filter_name)] = "none"
    to: Destinations = None
    derived_to: Destinations = None
    forward_original: bool = True
    method: Annotated[Method, AnyCase] = "adaptive"
    strength: Annotated[Strength, AnyCase] = "medium"
    database: FilePath | None = None
    filter_measurements: bool = False
    series_description: Annotated[str, AfterValidator(check_description)] | None = None
    series_number: Annotated[int, Field(ge=0, le=MAX_IS), BeforeValidator(_unsigned)] | None = None
    series_number_offset: Annotated[int, Field(ge=1, le=10**9)] | None = None

    @model_validator(mode="after")
    def _consistent(self, info: ValidationInfo) -> Self:
        if self.filter == "none" and not self.forward_original:
            raise Problem("with no filter, nothing would be delivered; remove it or set a filter", "forward_original")
        if self.series_number is not None and self.series_number_offset:
            raise Problem("has no meaning beside series_number; keep one", "series_number_offset")
        options = (*FILTERS[self.filter].options, *_WITH_ANY_FILTER) if self.filter in FILTERS else ()
        for key in ("method", "strength", "database", *_WITH_ANY_FILTER):
            if key in self.model_fields_set and key not in options:
                raise Problem(f"has no meaning with filter {self.filter}; remove it", key)
        if self.database and (info.context or {}).get("check_databases", True):
            try:
                check_database(self.database, self.method)
            except ValueError as error:
                raise Problem(str(error), "database") from None
        return self

    @property
    def has_strength(self) -> bool:
        return (self.filter, self.method) != ("aar", "paper")

    @cached_property
    def settings(self) -> Settings | None:
        if self.filter == "none":
            return None
        return Settings(
            self.filter,
            self.method,
            self.strength if self.has_strength else "medium",
            str(self.database) if self.database else None,
            series_description=self.series_description,
            series_number=self.series_number,
            series_number_offset=self.series_number_offset,
            filter_measurements=self.filter_measurements,
        )
