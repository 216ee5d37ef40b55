"""A routing rule, and the conditions of its `match`."""

import fnmatch
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator
from pydicom.datadict import dictionary_VR, keyword_dict

from ..denoise.job import Method, Settings, Strength
from ..denoise.table import FILTERS
from ..dicom.values import as_number
from .fields import AnyCase, FilePath, Name, Problem, Section, one_or_many, suggestion

CALLING, CALLED = "CallingAETitle", "CalledAETitle"
_NUMERIC_VRS = {"DS", "FD", "FL", "IS", "SL", "SS", "SV", "UL", "US", "UV", "US or SS"}
_TEXT_VRS = {"AE", "AS", "CS", "DA", "DT", "LO", "LT", "PN", "SH", "ST", "TM", "UC", "UI", "UR", "UT"}
_KEYWORDS = {keyword.lower(): keyword for keyword in (*keyword_dict, CALLING, CALLED) if keyword} | {
    "calling_ae_title": CALLING,
    "called_ae_title": CALLED,
}


def _folded(value: str) -> str:
    return "\\".join(part.strip(" \0") for part in value.casefold().split("\\"))


def wildcard_matches(pattern: str, value: str) -> bool:
    """`*` and `?` are the only special characters. Letter case and padding do not count."""
    return fnmatch.fnmatchcase(_folded(value), _folded(pattern).replace("[", "[[]"))


@dataclass(frozen=True)
class Condition:
    keyword: str
    patterns: tuple[str, ...]
    ranges: tuple[tuple[float, float], ...]

    def holds(self, values: Sequence[str]) -> bool:
        """For any one of an attribute's values, or for all of them joined by backslashes."""
        candidates = {*values, "\\".join(values)}
        numbers = [number for value in values if (number := as_number(value)) is not None]
        return any(wildcard_matches(pattern, value) for pattern in self.patterns for value in candidates) or any(
            lowest <= number <= highest for lowest, highest in self.ranges for number in numbers
        )


def _range(written: dict[object, object], key: str) -> tuple[float, float]:
    bounds = {name: as_number(value) if isinstance(value, str) else None for name, value in written.items()}
    if not bounds or not bounds.keys() <= {"min", "max"} or None in bounds.values():
        raise Problem("write a range as {min: 0.5, max: 2}; either end may be left out", key)
    lowest, highest = bounds.get("min", float("-inf")), bounds.get("max", float("inf"))
    assert lowest is not None and highest is not None
    if lowest > highest:
        raise Problem("min is above max, so nothing can match; swap them", key)
    return lowest, highest


def _condition(key: str, written: object) -> Condition:
    keyword = _KEYWORDS.get(key.lower())
    if keyword is None:
        raise Problem(f"not a DICOM keyword; {suggestion(key[:80], _KEYWORDS.values())}", key)
    vr = "AE" if keyword in (CALLING, CALLED) else dictionary_VR(keyword)
    if vr not in _NUMERIC_VRS | _TEXT_VRS:
        raise Problem("sequences and binary values cannot be matched; use a text or number attribute", key)
    patterns, ranges = [], []
    for choice in written if isinstance(written, list) and written else [written]:
        if isinstance(choice, dict):
            ranges.append(_range(choice, key))
        elif not isinstance(choice, str):
            raise Problem('write a value, a list of values or a range; "" matches an empty or absent attribute', key)
        elif vr not in _NUMERIC_VRS or not choice or set(choice) & set("*?\\"):
            patterns.append(choice)
        elif (number := as_number(choice)) is not None:
            ranges.append((number, number))
        else:
            raise Problem(f'"{choice}" is not a number; write one like 1.25, or a range like {{min: 0.5, max: 2}}', key)
    return Condition(keyword, tuple(patterns), tuple(ranges))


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


class Rule(Section):
    name: Name
    match: Annotated[tuple[Condition, ...], PlainValidator(_conditions)]
    filter: Annotated[str, AnyCase, AfterValidator(_filter_name)] = "none"
    to: Annotated[Annotated[tuple[str, ...], Field(min_length=1)] | None, BeforeValidator(one_or_many)] = None
    forward_original: bool = True
    method: Annotated[Method, AnyCase] = "adaptive"
    strength: Annotated[Strength, AnyCase] = "medium"
    database: FilePath | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.filter == "none" and not self.forward_original:
            raise Problem("with no filter, nothing would be delivered; remove it or set a filter", "forward_original")
        options = FILTERS[self.filter].options if self.filter in FILTERS else ()
        for key in ("method", "strength", "database"):
            if key in self.model_fields_set and key not in options:
                raise Problem(f"has no meaning with filter {self.filter}; remove it", key)
        if self.database:
            try:
                check_database(self.database, self.method)
            except ValueError as error:
                raise Problem(str(error), "database") from None
        return self

    @property
    def settings(self) -> Settings | None:
        if self.filter == "none":
            return None
        return Settings(self.filter, self.method, self.strength, str(self.database) if self.database else None)
