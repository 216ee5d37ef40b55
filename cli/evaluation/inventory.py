"""Every file under a folder: what it is, which series it belongs to, and whether it can be measured."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial
from itertools import count
from pathlib import Path

from pydicom import Dataset
from pydicom.filereader import read_partial

from quietscan.daemon.denoise.ct import ADAPTER as CT
from quietscan.daemon.denoise.ct import skip_by_geometry
from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.job import Method
from quietscan.daemon.denoise.nm_eligibility import counts_skip_reason
from quietscan.daemon.denoise.pipeline import load_if_eligible
from quietscan.daemon.denoise.signs import explained
from quietscan.daemon.denoise.table import filter_for
from quietscan.daemon.dicom.encoding import stored_frames
from quietscan.daemon.dicom.header import Damaged
from quietscan.daemon.dicom.values import number, text, words

from ..folders import files_in, object_header
from ..workers import Failure, Workers
from .frames import Frame, digest_of, frames_of
from .records import Files, SeriesFiles
from .technique import numbered

NOT_POISSON = "its counts are not Poisson: they were scaled, smoothed or corrected"
_SERIES_NUMBER = 0x00200011


class Kind(StrEnum):
    ELIGIBLE = "eligible"
    PASSED_THROUGH = "passed_through"
    DUPLICATE = "duplicate"
    DAMAGED = "damaged"
    UNDECODABLE = "undecodable"
    NOT_MEASURED = "not_measured"
    NOT_DICOM = "not_dicom"


_REASONS = {
    Kind.DUPLICATE: "it is a duplicate of another file",
    Kind.DAMAGED: "it is damaged: cut short, malformed or unreadable",
    Kind.UNDECODABLE: "its pixel data cannot be decoded",
    Kind.NOT_MEASURED: "filtering or measuring it failed",
    Kind.NOT_DICOM: "it is not a DICOM object, or is a DICOMDIR",
}


@dataclass(eq=False)
class File:
    path: Path
    kind: Kind = Kind.ELIGIBLE
    reason: str = ""  # why it is left out, fit for the report
    cause: str = ""  # the details, fit for the terminal only
    modality: str = ""  # "ct" or "nm", if a filter takes its class
    series_uid: str = ""
    description: str = ""  # for the terminal only
    technique: dict[str, str] = field(default_factory=dict)
    body_part: str = ""
    window_width: float = 0
    frames: list[Frame] = field(default_factory=list)  # none in an NM object
    marks: tuple[str, ...] = ()  # a file of its series with any of the same marks is a duplicate
    is_used: bool = False  # whether a series that was measured has it, though the node would pass it through

    def leave_out(self, kind: Kind, cause: str = "", reason: str = "") -> "File":
        self.kind, self.cause, self.reason = kind, cause, reason or _REASONS[kind]
        return self


@dataclass(eq=False)
class Part:
    """The slices of one series that share a technique, a matrix and a pixel size, in order along the patient."""

    files: list[File] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)

    @property
    def is_passed_through(self) -> bool:
        """The node leaves a cone-beam or planning CT as it is, but a phantom on one can still be measured."""
        return self.files[0].kind == Kind.PASSED_THROUGH

    @property
    def technique(self) -> dict[str, str]:
        frame = self.frames[0]
        return frame.technique | {"matrix": f"{frame.shape[1]}×{frame.shape[0]}", "pixel_mm": f"{frame.spacing_mm:.3g}"}


def _identify(file: File, attributes: Dataset) -> None:
    file.series_uid, file.description = text(attributes, "SeriesInstanceUID"), text(attributes, "SeriesDescription")
    file.technique = numbered(attributes, series="SeriesNumber")


def _salvaged(path: Path) -> File:
    """The series of a file that is not whole can often still be read from its start."""
    file = File(path)
    # pydicom has a different exception for each way that a file can be malformed.
    with suppress(Exception), path.open("rb") as stream:
        _identify(file, read_partial(stream, lambda tag, *_: tag > _SERIES_NUMBER, force=True))
    return file


def examine(path: Path, sampled: bool, method: Method = "adaptive") -> File:
    """Runs in a worker, since it decodes the pixels: a file that `--slices` passes over is accounted for too."""
    try:
        header = object_header(path)
    except (Damaged, OSError) as error:
        return _salvaged(path).leave_out(Kind.DAMAGED, str(error))
    file = File(path)
    if header is None:
        return file.leave_out(Kind.NOT_DICOM)
    _identify(file, header.attributes)
    name = filter_for(header.attributes)
    try:
        dataset = load_if_eligible(path, name) if name else SkipReason.OTHER_CLASS
        if dataset == SkipReason.MEASUREMENT:
            file.leave_out(Kind.PASSED_THROUGH, reason=explained(SkipReason.MEASUREMENT, header))
            dataset = load_if_eligible(path, CT.name, despite=[SkipReason.MEASUREMENT])
    except Exception as error:  # as in `_salvaged`
        return file.leave_out(Kind.DAMAGED, f"{type(error).__name__}: {error}")
    if isinstance(dataset, SkipReason):
        return file.leave_out(Kind.PASSED_THROUGH, reason=explained(dataset, header))
    file.modality = "ct" if name == CT.name else "nm"
    if name != CT.name:
        counts = stored_frames(dataset)
        if reason := counts_skip_reason(dataset, counts):
            why = NOT_POISSON if reason == SkipReason.NOT_POISSON else explained(reason, header)
            return file.leave_out(Kind.PASSED_THROUGH, reason=why)
        file.marks = (digest_of(counts),)
        return file
    if reason := skip_by_geometry(dataset, method):
        return file.leave_out(Kind.PASSED_THROUGH, reason=explained(reason, header))
    file.frames = frames_of(path, dataset, sampled)
    if not file.frames:
        why = "it has no pixel spacing"
        return file.leave_out(Kind.NOT_MEASURED, why, why) if file.kind == Kind.ELIGIBLE else file
    file.body_part, file.window_width = words(dataset, "BodyPartExamined"), number(dataset, "WindowWidth") or 0
    places, pixels = [frame.position for frame in file.frames], [frame.digest for frame in file.frames]
    file.marks = digest_of(repr((places, pixels))), digest_of(repr((places, text(dataset, "SOPInstanceUID"))))
    return file


def take_inventory(source: Path, workers: Workers, sampled: bool, method: Method) -> list[File]:
    paths = files_in(source)
    (results,) = workers.run("Reading", [partial(examine, path, sampled, method) for path in paths])
    files: list[File] = []
    seen: dict[tuple[str, str], Path] = {}
    for path, result in zip(paths, results, strict=True):
        file = _salvaged(path).leave_out(Kind.UNDECODABLE, result.cause) if isinstance(result, Failure) else result
        for mark in file.marks:
            if (first := seen.setdefault((file.series_uid, mark), path)) != path:
                file.leave_out(Kind.DUPLICATE, f"it repeats {first}")
        files.append(file)
    return files


def ct_series(files: list[File]) -> list[Part]:
    found: dict[tuple[object, ...], Part] = {}
    for file in files:
        for frame in file.frames if file.kind in (Kind.ELIGIBLE, Kind.PASSED_THROUGH) else ():
            key = file.series_uid, file.kind, frame.shape, round(frame.spacing_mm, 4), *frame.technique.items()
            series = found.setdefault(key, Part())
            series.frames.append(frame)
            series.files += [] if file in series.files[-1:] else [file]
    for series in found.values():
        series.frames.sort(key=lambda frame: frame.depth)
    return list(found.values())


def left_out(files: list[File]) -> dict[str, int]:
    return dict(Counter(file.reason for file in files if file.kind != Kind.ELIGIBLE and not file.is_used))


def by_series(files: list[File], sections: dict[str, list[File]]) -> dict[str, list[File]]:
    """Under the labels of the report's sections, each given with its files. Other series get new labels."""
    labels: dict[str, list[str]] = {}
    for label, own in sections.items():
        labels.setdefault(own[0].series_uid, []).append(label)
    groups: dict[str, list[File]] = {series_uid: [] for series_uid in labels}
    for file in sorted(files, key=lambda file: not file.series_uid):
        groups.setdefault(file.series_uid, []).append(file)
    others = count(1)
    return {
        ", ".join(labels.get(series_uid, ())) or (f"Other {next(others)}" if series_uid else "No series"): group
        for series_uid, group in groups.items()
    }


def key(groups: dict[str, list[File]], sections: dict[str, list[File]]) -> dict[str, list[File]]:
    """The files behind each label. Sections that share a series have only their own."""
    measured = {own[0].series_uid for own in sections.values()}
    return {label: groups.get(label, own) for label, own in sections.items()} | {
        label: group for label, group in groups.items() if group[0].series_uid not in measured
    }


def account(groups: dict[str, list[File]]) -> Files:
    def counts(files: list[File]) -> dict[str, int]:
        return {"files": len(files), **Counter(file.kind.value for file in files)}

    rows = [
        SeriesFiles(label=label, series=group[0].technique.get("series"), left_out=left_out(group), **counts(group))
        for label, group in groups.items()
    ]
    return Files(by_series=rows, **counts([file for group in groups.values() for file in group]))
