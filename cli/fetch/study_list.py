"""A list of accession numbers or Study Instance UIDs, as a person types it or a spreadsheet saves it."""

import csv
import io
import json
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from quietscan.daemon import MB

from ..terminal import CommandError, warn

ACCESSION, STUDY_UID = "AccessionNumber", "StudyInstanceUID"
_MAX_BYTES = 16 * MB
_MAX_ACCESSION = 16  # by the standard, so digits and dots beyond that are a UID
_HEADINGS = {
    ACCESSION: re.compile(r"(acc|accn|accession)(number|num|no|nr|nbr|id)?s?"),
    STUDY_UID: re.compile(r"study(instance)?uids?"),
}
# What a spreadsheet makes of a long number. Some forms keep every digit, and the rest are not to be guessed at.
_EXPONENT = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+(\d{1,3})")
_GROUPED = re.compile(r"\d{1,3}([,' ]\d{3})+([.,]0+)?")
_NO_DATA = re.compile(r"sep=|```|# |(sub|grand )?totals?\b", re.IGNORECASE)
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060\x1a"))


@dataclass(frozen=True)
class Wanted:
    keyword: str
    value: str


def wanted(keyword: str, typed: str, where: str) -> Wanted:
    value = re.sub(r"^(\d+)\.0+$", r"\1", _plain(typed))
    if (number := _EXPONENT.fullmatch(value)) and len(number[2] or "") == int(number[3]):
        value = number[1] + (number[2] or "")
    elif number or _GROUPED.fullmatch(value):
        raise CommandError(f'{where}: a spreadsheet has made a number of "{value}"; format the column as text')
    if keyword == STUDY_UID and not re.fullmatch(r"[\w.-]{1,64}", value, re.ASCII):
        raise CommandError(f'{where}: "{value}" is not a Study Instance UID')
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
    try:
        tables = [_rows(words, delimiter) for delimiter in ",;\t|"]
    except csv.Error as error:
        raise CommandError(f"{path}: {error}; save it as CSV") from None
    listed = _from_column(path, tables) or _from_lines(path, tables)
    if not listed:
        raise CommandError(f"{path}: it lists no accession number")
    return listed


_Table = dict[int, list[str]]  # the rows that hold anything, by line


def _rows(content: str, delimiter: str) -> _Table:
    reader = csv.reader(io.StringIO(content, newline=""), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [_plain(cell) for cell in row]) for row in reader]
    return {line: row for line, row in rows if re.search(r"\w", "".join(row)) and not _NO_DATA.match(row[0])}


def _plain(cell: str) -> str:
    """Spreadsheets keep a number as text by writing ="0123" or '0123."""
    cell = " ".join(unicodedata.normalize("NFKC", cell).translate(_INVISIBLE).split())
    return re.sub(r"""^="(.*)"$|^'(.*?)'?$|^“(.*)”$""", lambda found: found[found.lastindex or 0], cell).strip()


def _heading(cell: str) -> str | None:
    letters = re.sub(r"\([\da-f, ]+\)|[ _.#:°-]", "", cell.lower())
    return next((keyword for keyword, pattern in _HEADINGS.items() if pattern.fullmatch(letters)), None)


def _from_column(path: Path, tables: list[_Table]) -> list[Wanted]:
    """The widest row with a heading is the header, and what stands above it is a title."""
    headers = [(table, line) for table in tables for line, row in table.items() if any(map(_heading, row))]
    if not headers:
        return []
    table, header = max(headers, key=lambda found: sum(map(bool, found[0][found[1]])))
    headings = [_heading(cell) for cell in table[header]]
    keyword = ACCESSION if ACCESSION in headings else STUDY_UID
    if headings.count(keyword) > 1:
        raise CommandError(f"{path}: line {header}: two columns have the same heading; keep one")
    column, listed = headings.index(keyword), []
    for line, row in table.items():
        if line > header and not any(map(_heading, row)):
            if column < len(row) and row[column]:
                listed.append(wanted(keyword, row[column].rstrip(";"), f"{path}: line {line}"))
            else:
                warn(f'{path}: line {line}: nothing under "{table[header][column]}"; skipped')
    if not listed:
        raise CommandError(f'{path}: nothing is listed under "{table[header][column]}"')
    return listed


def _from_lines(path: Path, tables: list[_Table]) -> list[Wanted]:
    listed = []
    for line, row in max(tables, key=lambda table: sum(map(len, table.values()))).items():
        value, *others = filter(None, row)
        if others:
            raise CommandError(f'{path}: line {line}: several columns; write "Accession" above the one to read')
        is_uid = len(value) > _MAX_ACCESSION and re.fullmatch(r"\d+(\.\d+){2,}", value)
        listed.append(wanted(STUDY_UID if is_uid else ACCESSION, value, f"{path}: line {line}"))
    return listed
