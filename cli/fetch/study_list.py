"""A list of accession numbers or Study Instance UIDs, as a person types it or a spreadsheet saves it.

Every row under the heading is taken, or the file is refused with the line that does not fit. A row that is read wrongly
may name another patient's study.
"""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from quietscan.daemon import MB

from ..terminal import CommandError, counted, warn

ACCESSION, STUDY_UID, SERIES_UID = "AccessionNumber", "StudyInstanceUID", "SeriesInstanceUID"
_MAX_BYTES = 16 * MB
_MAX_ACCESSION = 16  # by the standard, so digits and dots beyond that are a UID
_MAX_TITLE_LINES = 30
_DELIMITERS = ",;\t|"
_NUMBER = r"(number|num|no|nr|nbr|id|#)s?"
# The surest first. They are matched without spaces and punctuation, and the last only in the first row.
_HEADINGS = (
    (ACCESSION, re.compile(rf"(accession|accn)({_NUMBER}|s)?|acc{_NUMBER}")),
    (STUDY_UID, re.compile(r"study(instance)?uids?")),
    (ACCESSION, re.compile(rf"[a-z]+accession({_NUMBER})?")),
    (ACCESSION, re.compile(r"acc")),
)
# What a spreadsheet makes of a long number. Some forms keep every digit, and the rest are not to be guessed at.
_EXPONENT = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+(\d{1,3})")
_GROUPED = re.compile(r"\d{1,3}([,' ]\d{3})+([.,]0+)?")
_VALUE = re.compile(r"[^\s\d]*\d\S*")  # as against a name or a title
_TOTAL = re.compile(r"(sub ?|grand )?totals?:?", re.IGNORECASE)
_BLANK = re.compile(r"[-=_:+`]*")  # or ruled
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a"))


@dataclass(frozen=True)
class Wanted:
    keyword: str
    value: str


def wanted(keyword: str, typed: str, where: str) -> Wanted:
    value = _plain(typed)
    if _EXPONENT.fullmatch(value) or _GROUPED.fullmatch(value):
        raise CommandError(f'{where}: a spreadsheet has made a number of "{value}"; format the column as text')
    if keyword != ACCESSION and not re.fullmatch(r"[\w.-]{1,64}", value, re.ASCII):
        raise CommandError(f'{where}: "{value}" is not a {keyword.removesuffix("InstanceUID")} Instance UID')
    if not re.fullmatch(r"[^*?\\,\ufffd]{1,64}", value) or not value.isprintable():
        raise CommandError(f'{where}: "{value}" is not an accession number; give each in full, with no * or ?')
    return Wanted(keyword, value)


def read_list(path: Path) -> list[Wanted]:
    """One value to a line, or a table in which a heading names the column."""
    with path.open("rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise CommandError(f"{path}: larger than {_MAX_BYTES // MB} MB; is it the list?")
    words = content.decode(json.detect_encoding(content), "replace")  # the other columns may be in any encoding
    if "\0" in words:
        raise CommandError(f"{path}: not text; save it as CSV")
    lines = io.StringIO(words, newline=None).readlines()
    if lines and re.fullmatch(r'"?sep=."?', lines[0].strip("\n")):  # Excel's hint
        lines[0] = "\n"
    heading = _find_heading(lines)
    listed = list(_from_table(path, lines, heading) if heading else _from_lines(path, lines))
    if not listed:
        raise CommandError(f"{path}: it lists no accession number")
    return listed


@dataclass(frozen=True)
class _Heading:
    line: int
    delimiter: str
    cells: list[str]
    keyword: str
    columns: list[int]  # those that it names


def _find_heading(lines: list[str]) -> _Heading | None:
    """The first of several columns, or else of one. A loose name counts only in a row with no value in it."""
    found = []
    for number, line in enumerate(lines[:_MAX_TITLE_LINES], 1):
        for delimiter in _DELIMITERS:
            cells = _cells(line, delimiter)
            names = [re.sub(r"\([\da-f, ]+\)|[ _.:°/-]|^#", "", cell.lower()) for cell in cells]
            is_first = not any(map(_is_filled, lines[: number - 1]))
            for keyword, pattern in _HEADINGS[: 2 if any(map(_VALUE.fullmatch, cells)) else 4 if is_first else 3]:
                if columns := [index for index, name in enumerate(names) if pattern.fullmatch(name)]:
                    found.append(_Heading(number, delimiter, cells, keyword, columns))
                    break
    return min(found, key=lambda one: (sum(map(bool, one.cells)) < 2, one.line, -len(one.cells)), default=None)


def _from_table(path: Path, lines: list[str], heading: _Heading) -> Iterator[Wanted]:
    column, width = heading.columns[0], len(heading.cells)
    name, named = heading.cells[column], max(index for index, cell in enumerate(heading.cells) if cell) + 1
    if len(heading.columns) > 1:
        raise CommandError(f'{path}: line {heading.line}: several columns are headed like "{name}"; keep one')
    for number, line in enumerate(lines[: heading.line - 1], 1):
        cells = _cells(line, heading.delimiter)
        if len(cells) == width and all(cells[:named]) and any(map(_VALUE.fullmatch, cells)):
            raise CommandError(f'{path}: line {number}: a row above the heading "{name}"; move or delete it')
        if _is_filled(line):
            warn(f'{path}: line {number}: above the heading "{name}", so taken for a title')
    for number, cells in _rows(path, lines, heading):
        where = f"{path}: line {number}"
        if cells == heading.cells:  # again, on each page of a report
            continue
        if len(cells) != width or any(cells[named:]):
            found = counted(len(cells), "column") if len(cells) != width else "a value under no heading"
            fix = f"put quotes around text that holds {heading.delimiter!r}, or delete the line"
            raise CommandError(f"{where}: {found}, where the heading has {counted(named, 'name')}; {fix}")
        if not cells[column]:
            raise CommandError(f'{where}: nothing under "{name}"; fill it in, or delete the line')
        if _TOTAL.fullmatch(next(filter(None, cells))):
            raise CommandError(f"{where}: this looks like a total; delete the line")
        yield wanted(heading.keyword, _as_typed(cells[column]), where)


def _rows(path: Path, lines: list[str], heading: _Heading) -> Iterator[tuple[int, list[str]]]:
    """Those under the heading that hold anything, each with its first line."""
    reader = csv.reader(lines[heading.line :], delimiter=heading.delimiter, skipinitialspace=True, strict=True)
    number = heading.line + 1
    try:
        for row in reader:
            # Two stray quotes would make one cell of all the rows between them.
            if any("\n" in cell and cell.count(heading.delimiter) >= len(heading.cells) - 1 for cell in row):
                raise csv.Error("a quoted text runs on into what looks like another row")
            if not all(map(_BLANK.fullmatch, cells := [_plain(cell) for cell in row])):
                yield number, cells
            number = heading.line + reader.line_num + 1
    except csv.Error as error:
        raise CommandError(f"{path}: line {number}: its quotes do not fit ({error}); remove or pair them") from None


def _from_lines(path: Path, lines: list[str]) -> Iterator[Wanted]:
    for number, line in enumerate(lines, 1):
        where = f"{path}: line {number}"
        if line.startswith("# "):
            warn(f"{where}: taken for a comment")
        elif _is_filled(line):
            cells = max((_cells(line, delimiter) for delimiter in _DELIMITERS), key=len)
            value, *others = [cell for cell in cells if cell] or [""]
            if others:
                raise CommandError(f'{where}: several columns; write "Accession" above the one to read')
            is_uid = len(value) > _MAX_ACCESSION and re.fullmatch(r"\d+(\.\d+){2,}", value)
            yield wanted(STUDY_UID if is_uid else ACCESSION, _as_typed(value), where)


def _cells(line: str, delimiter: str) -> list[str]:
    """Of one line alone. If that is no row, it is all one cell."""
    try:
        return [_plain(cell) for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return [_plain(line)]


def _is_filled(line: str) -> bool:
    return not _BLANK.fullmatch(re.sub(r"""[,;|"'“” ]""", "", _plain(line)))


def _plain(cell: str) -> str:
    """Spreadsheets keep a number as text by writing ="0123" or '0123."""
    cell = " ".join(unicodedata.normalize("NFKC", cell).translate(_INVISIBLE).split())
    return re.sub(r"""^="(.*)"$|^'(.*?)'?$|^“(.*)”$""", lambda found: found[found.lastindex or 0], cell).strip()


def _as_typed(cell: str) -> str:
    """The digits of a whole number that a spreadsheet has written as 1234.0 or 1.234E+03."""
    if (number := _EXPONENT.fullmatch(cell)) and len(number[2] or "") == int(number[3]):
        return number[1] + (number[2] or "")
    return re.sub(r"^(\d+)\.0+$", r"\1", cell)
