"""The series of a study, checked against what the archive has said of that study."""

from collections.abc import Collection

from pydicom import Dataset

from ..dicom.values import integer, number, words
from .queries import Queries
from .source import IF_CAPPED, Matches, Unsupported, lacking
from .studies import Study

MODALITIES = frozenset(("CT", "NM"))
SERIES_SIZE = "NumberOfSeriesRelatedInstances"


def series_of(queries: Queries, study: Study, more_keys: Collection[str] = ()) -> tuple[dict[str, Dataset], str]:
    """Its series by UID, and why one of CT or NM may be lacking among them, if one may. Raises FetchError."""
    if not study.uid:
        raise lacking("Study Instance UID")
    refusals: list[Unsupported] = []

    def ask(**matching: str) -> Matches:
        try:
            matching["StudyInstanceUID"] = study.uid
            return queries.find("SERIES", matching, ["Modality", SERIES_SIZE, *more_keys])
        except Unsupported as error:  # perhaps for their number
            refusals.append(error)
            return Matches(is_cut=True)

    whole = ask()
    if any(words(match, "Modality") in (*MODALITIES, "") for match in whole.nameless.values()):
        return whole.found, str(lacking("Series Instance UID"))
    found, total = whole.found, number(study.attributes, "NumberOfStudyRelatedSeries")
    if not (whole.is_cut or _is_short(study, total, whole)):
        return found, ""

    parts = {kind: ask(Modality=kind) for kind in sorted((MODALITIES | study.modalities | _kinds(whole)) - {""})}
    merged = Matches({uid: match for answer in (whole, *parts.values()) for uid, match in answer.found.items()})
    found, capped = merged.found, {kind for kind, part in parts.items() if part.is_cut or 1 < len(part) == len(whole)}
    if total and len(found) >= total:
        return found, ""
    if refusals and not found:
        raise refusals[0]
    is_cap_shown = whole.is_cut or len(found) > len(whole)
    if capped & MODALITIES and is_cap_shown:
        return found, f"it will not list all the study's series; {IF_CAPPED}"
    is_cap_on_others = (is_cap_shown or capped) and not capped & MODALITIES and not _lacks_a_kind(study, merged)
    is_other_study = study.modalities and not (study.modalities | _kinds(merged)) & {*MODALITIES, ""}
    if found and (is_cap_on_others or is_other_study):
        return found, ""
    counted = f"counts {total:,.0f} series in the study, and lists {len(found) or 'none'}" if total else ""
    fault = counted or f"lists {'only some' if found else 'none'} of the study's series"
    return found, f"it {fault}; check that it answers this node's queries at the SERIES level in full"


def _is_short(study: Study, total: float | None, answer: Matches) -> bool:
    if total:
        return len(answer) < total
    sizes = [integer(match, SERIES_SIZE) for match in answer.found.values()]
    if not answer:
        return total is None or study.size > 0  # a study that is only ordered counts no series
    return (all(sizes) and sum(sizes) < study.size) or _lacks_a_kind(study, answer)


def _lacks_a_kind(study: Study, answer: Matches) -> bool:
    return "" not in _kinds(answer) and bool(study.modalities & MODALITIES - _kinds(answer))


def _kinds(answer: Matches) -> set[str]:
    return {words(match, "Modality") for match in answer.found.values()}
