"""The figures of a run, exactly as its JSON holds them. Nothing in them names a patient or a path.

A dictionary of versions has the input and each strength. A margin is half of a 95% interval.
"""

import math
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

FORMAT = 4

Maybe = Annotated[float | None, AfterValidator(lambda value: value if math.isfinite(value or 0) else None)]
Interval = Annotated[  # at 95% confidence
    tuple[float, float] | None, AfterValidator(lambda ends: ends if math.isfinite(sum(ends or ())) else None)
]
Result = Literal["pass", "fail", "incomplete"]
Flag = Annotated[bool, BeforeValidator(bool)]  # which NumPy may have given


class Span(BaseModel):
    mean: float
    min: float
    max: float


class Dose(BaseModel):
    ctdi_vol_mgy: Span | None = None
    mas: Span | None = None

    @property
    def means(self) -> dict[str, float]:
        return {measure: span.mean for measure, span in self if span}


class Spectrum(BaseModel):
    """Only a phantom's has margins."""

    regions: int
    side_pixels: int
    mean_hu: float
    mean_margin_hu: Maybe = None
    sd_hu: float
    sd_margin_hu: Maybe = None
    mean_frequency_per_mm: float
    mean_frequency_margin_per_mm: Maybe = None
    peak_frequency_per_mm: float
    frequency_per_mm: list[float]
    power_hu2_mm2: list[float]


class CtVersion(BaseModel):
    noise_hu: float  # the node's estimate
    psnr_db: Maybe = None
    ssim: Maybe = None
    shift_hu: dict[str, float] = {}  # by tissue
    shift_margin_hu: dict[str, float] = {}
    spectrum: Spectrum | None = None


class Finding(BaseModel):
    finding: str
    width_mm: float
    count: int
    contrast_kept: dict[str, float]
    contrast_kept_interval: dict[str, Interval] = {}
    is_visible: bool = True


class CtFinding(Finding):
    tissue: str
    contrast_hu: float


class NmFinding(Finding):
    z: float
    radius_mm: float | None


class Lesions(BaseModel):
    tissue: str
    diameter_mm: float
    contrast_hu: float
    lesions: int
    contrast_kept: dict[str, float]


class Structure(BaseModel):
    """The fine anatomy kept in one tissue, by strength."""

    tissue: str
    tiles: int
    slices: int
    apart_mm: float
    median_kept: dict[str, float]
    median_kept_interval: dict[str, Interval]
    worst_tenth_kept: dict[str, float]
    worst_tenth_kept_interval: dict[str, Interval]


class SearchVersion(BaseModel):
    """As `filters.search.SearchFigures`."""

    found: float
    found_ratio_interval: Interval = None  # of `found` over the input's
    median_kept: float
    worst_tenth_kept: float
    worst_tenth_kept_interval: Interval = None
    plain_kept: Maybe = None
    plain_kept_interval: Interval = None
    false_spots: float
    hottest: Maybe = None
    hottest_margin: float = 0


class Search(BaseModel):
    width_mm: float
    findings: int
    plain_findings: int  # those that are visible
    pixels: int
    empty_pixels: int  # of the series without findings, in which false spots were looked for
    frames_summed: int | None = None  # in a planar trial
    versions: dict[str, SearchVersion]


class InsertVersion(BaseModel):
    hu: float
    f50_per_mm: Maybe
    f50_margin_per_mm: Maybe
    f50_ratio_interval: Interval = None  # of its f50 over the input's
    shift_margin_hu: float = 0  # of its CT number less the input's
    f10_per_mm: Maybe
    d_prime: Maybe
    ttf: list[float]


class Insert(BaseModel):
    insert: int
    module: int
    slices: list[int]
    depths_mm: list[float] = []  # where each of them lies along the scanner's axis
    hu_by_slice: list[float] = []  # unfiltered
    x_mm: float
    y_mm: float
    diameter_mm: float
    contrast_hu: float
    hu_margin: Maybe
    hu_sector_margin: float = 0  # what is left of it, were all slices alike
    is_sure: Flag  # whether another scan like this one would show it too
    has_sure_f50: Flag
    total_cnr: float
    frequency_per_mm: list[float]
    versions: dict[str, InsertVersion]


class Detectability(BaseModel):
    """The gain is over the input's d′."""

    d_prime: float
    d_prime_interval: tuple[float, float]
    d_prime_log_error: float
    gain: float = 1
    gain_interval: tuple[float, float] = 1, 1
    gain_log_error: float = 0


class Disc(BaseModel):
    diameter_mm: float
    contrast_hu: float

    @property
    def name(self) -> str:
        return f"{self.diameter_mm:g} mm disc of {self.contrast_hu:+g} HU"


class Task(Disc):
    discs: int
    versions: dict[str, Detectability]
    fainter: "Task | None" = None


class Level(BaseModel):
    """The unfiltered CT number of one slice's main material."""

    slice: int
    hu: float
    is_plain: bool


class Shading(BaseModel):
    """A region's CT number less that of the uniform squares, by version."""

    hu: dict[str, float]
    margin_hu: dict[str, float]


class Phantom(BaseModel):
    diameter_mm: float
    slices: int
    noise_slices: list[int]
    noise_is_among_inserts: bool
    sd_over_faint_objects_hu: dict[str, float] = {}  # if it has any: the noise as formats 2 and 3 measured it
    levels: list[Level] = []  # none before format 4
    uniformity: dict[str, Shading] = {}  # of the brightest and of the darkest region
    faintest_hu: Maybe = None
    dose: Dose
    inserts: list[Insert]
    blur_from_insert: int | None
    tasks: list[Task]


class ReferenceSeries(BaseModel):
    technique: dict[str, str]
    dose: Dose


class Reference(BaseModel):
    slices_matched: int = 0
    slices_unmatched: int = 0
    refused: dict[str, int] = {}  # slices, by the reason
    series: list[ReferenceSeries] = []
    noise_hu: Maybe = None


class Poisson(BaseModel):
    variance_to_mean: Maybe
    lowest_variance_to_mean: Maybe
    is_poisson: Flag


class Counts(BaseModel):
    counts: int
    worst_frame_change_pct: float
    faint_change_pct: float
    splitting_error: Maybe


class Curve(BaseModel):
    region: str
    source: str
    axis: str
    x: list[float]
    values: dict[str, list[float]]
    area_change_pct: dict[str, float]
    worst_change_pct: dict[str, float]


class Check(BaseModel):
    """One figure against its tolerance, by strength."""

    tolerance: str  # its key
    what: str
    values: dict[str, Maybe]
    intervals: dict[str, Interval]
    results: dict[str, Result]
    passed: dict[str, bool]
    to_settle: str | None  # what to do, if it is incomplete at any strength


class Change(BaseModel):
    """One figure against the baseline's, by version."""

    what: str
    tolerance: str | None  # with none it is shown, but not judged
    unit: Literal["HU", "%"]
    then: dict[str, float]
    now: dict[str, float]
    change: dict[str, float]
    intervals: dict[str, Interval]
    results: dict[str, Result] = {}
    outside: list[str] = []  # the versions that fail
    is_within_chance: bool = False  # whether any is incomplete


class Comparison(BaseModel):
    label: str  # the baseline's
    match: str
    dose: dict[Literal["then", "now"], float | None]
    rows: list[Change]
    scanner_changed: list[str]
    filter_changed: list[str]
    faint_inserts_not_found: list[int]
    new_inserts: list[int]
    not_in_baseline: list[str] = []  # what would be judged, had an earlier release recorded it
    is_same_scanner: bool | None = None  # None if the headers do not tell


class Verdict(BaseModel):
    result: dict[str, Result] = {}
    gaps: list[str] = []  # what was expected, and not measured or compared
    checks: list[Check] = []


class Series(Verdict):
    """As a verdict, it joins its commissioning and its constancy."""

    label: str = ""
    pixels_digest: str | None
    technique: dict[str, str]
    caveat: str | None = None
    search: Search | None = None
    baseline: Comparison | None = None
    is_telling: bool = False  # whether it could show a lost finding and a false spot
    commissioning: Verdict = Field(default_factory=Verdict)
    constancy: Verdict | None = None

    @property
    def verdicts(self) -> dict[str, Verdict]:
        return {"commissioning": self.commissioning} | ({"constancy": self.constancy} if self.constancy else {})


class CtSeries(Series):
    subject: str | None
    is_passed_through: bool = False
    dose: Dose
    slices: int
    slices_measured: int
    slices_with_reference: int
    reference: Reference
    versions: dict[str, CtVersion]
    findings: list[CtFinding]
    lesions: list[Lesions]
    structure: list[Structure] = []
    phantom: Phantom | None = None

    def spectrum(self, version: str) -> Spectrum:
        """A phantom always has one."""
        if not (found := self.versions[version].spectrum):
            raise LookupError(f"{self.label} has no noise power spectrum")
        return found


class NmObject(Series):
    counts: int
    poisson: Poisson | None
    splitting_error_sd: Maybe
    methods: dict[str, Counts]
    strengths: dict[str, Counts]
    findings: list[NmFinding]
    orbit_unknown: bool = False
    curves: list[Curve] = []
    stacks: int = 1
    stacks_shown: int = 1
    frame_shown: int
    profiles: dict[str, dict[str, list[int]]]


class Saving(BaseModel):
    estimate_pct: float
    interval_pct: list[float]
    exponent: float


class DoseTask(Disc):
    by_dose: list[dict[str, Detectability]]
    saving: dict[str, Saving | None]


class DoseStudy(BaseModel):
    series: list[str]
    measure: str
    doses: list[float]
    covered_pct: float
    tasks: list[DoseTask]
    supported_saving_pct: dict[str, int]


class FileCounts(BaseModel):
    files: int
    eligible: int = 0
    passed_through: int = 0
    duplicate: int = 0
    damaged: int = 0
    undecodable: int = 0
    not_measured: int = 0
    not_dicom: int = 0


class SeriesFiles(FileCounts):
    label: str
    series: str | None
    left_out: dict[str, int]  # by the reason


class Files(FileCounts):
    by_series: list[SeriesFiles]


class ReferenceFiles(BaseModel):
    files: int
    matched: int
    left_out: dict[str, int]


class Release(BaseModel):
    date: str | None = None
    quietscan: str
    ct_method: str
    ct_algorithm: int | None = None
    ct_database: str
    nm_algorithm: int | None = None


class Measured(Release):
    """What a later run needs of its baseline."""

    ct: list[CtSeries]
    nm: list[NmObject]

    @property
    def by_modality(self) -> dict[str, list[CtSeries | NmObject]]:
        return {"ct": [*self.ct], "nm": [*self.nm]}

    @property
    def series(self) -> list[CtSeries | NmObject]:
        return [*self.ct, *self.nm]


class Baseline(Release):
    compared: list[str]
    not_judged: list[str]
    not_compared: list[str]
    missing: list[str]


class Outcome(BaseModel):
    result: dict[str, Result] = {}
    result_by_modality: dict[str, dict[str, Result]] = {}
    gaps: dict[str, list[str]] = {}  # by modality


class Run(Outcome, Measured):
    """As an outcome, it joins its commissioning and its constancy."""

    format: int = FORMAT
    ct_database_is_built_in: bool
    libraries: dict[str, str]
    tolerances: dict[str, float]
    left_out: dict[str, int]
    files: Files
    reference_files: ReferenceFiles | None
    dose_studies: list[DoseStudy]
    baseline: Baseline | None = None
    commissioning: Outcome = Field(default_factory=Outcome)
    constancy: Outcome | None = None

    @property
    def outcomes(self) -> dict[str, Outcome]:
        return {"commissioning": self.commissioning} | ({"constancy": self.constancy} if self.constancy else {})
