"""Calcium scoring and bolus tracking pass through; the diagnostic series of the same study are filtered."""

import pytest

from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.pipeline import load_if_eligible
from rig.catalogue import ct, write

COMBINED = "Cardiac^CaScore_CorCTA (Adult)"


def passed_through(tmp_path, description, **attributes):
    dataset = ct(size=8, **attributes)
    dataset.SeriesDescription = description
    write(dataset, tmp_path / "slice.dcm")
    return load_if_eligible(tmp_path / "slice.dcm", "lc-nlm") is SkipReason.MEASUREMENT


@pytest.mark.parametrize(
    "description",
    [
        *("DS_CaScSeq  3.0  B35f  70%", "CaScSeq 3.0 Qr36", "Fl_CaSc 3.0", "CaScoring", "CaSc3.0", "CorCTA CaSc"),
        *("SMART SCORE FOV", "Smartscore - Gated 0.35 sec", "Calcium Score", "HeartBeat-CS", "Ca-Score", "CA++ SCORE"),
        *("CAC", "Agatston", "Coronary calcium", "Score calcique"),
        *("PreMonitoring  10.0  B30s", "Monitoring 10.0 Br36", "TestBolus 10.0 B30f", "CTA PreMonitoring"),
        *("Smart Prep Series", "SmartPrep", "locator", "tracker", "SureStart", "S&V", "Real Prep", "Bolus Tracking"),
    ],
)
def test_the_vendors_names_pass_through(tmp_path, description):
    assert passed_through(tmp_path, description)


@pytest.mark.parametrize(
    "description",
    [
        *("DS_CorCTA 0.75 Bv40 BestDiast 72%", "Coronary CTA", "CCTA 75%", "PE Smart Prep Left Atrium"),
        *("Lung screening", "LDCT 1.0", "Nodule monitoring", "Angio with bolus tracking", "Thorax 3.0 B35f"),
        *("Cascade", "Cachexia", "Ca scan", "Calcaneus", "Ca staging", "Calcium suppression", "CS spine"),
    ],
)
def test_diagnostic_series_are_filtered(tmp_path, description):
    assert not passed_through(tmp_path, description)


@pytest.mark.parametrize(
    ("description", "attributes", "expected"),
    [
        ("Heart", {"ImageType": ["ORIGINAL", "PRIMARY", "CARDIAC_CASCORE", "NONE"]}, True),
        ("Heart", {"ImageType": ["ORIGINAL", "PRIMARY", "CARDIAC_CTA", "NONE"]}, False),
        ("Heart", {"ConvolutionKernel": "Sa36f"}, True),
        ("Heart", {"ProtocolName": "5.2 SmartScore"}, True),
        ("Lung 1.0", {"ProtocolName": "5.2 SmartScore"}, False),
        ("Cardiac 3.0", {"ProtocolName": COMBINED, "SliceThickness": 3, "ContrastBolusAgent": "NONE"}, True),
        ("Cardiac 3.0", {"ProtocolName": COMBINED, "SliceThickness": 3, "ContrastBolusAgent": "Iomeron"}, False),
        ("75%", {"ProtocolName": COMBINED, "SliceThickness": 0.6}, False),
        ("CorCTA 3.0", {"ProtocolName": COMBINED, "SliceThickness": 3}, False),
        ("CTA and Ca score", {"ContrastBolusAgent": "Iomeron"}, False),
        ("Chest", {"ProtocolName": "Lung screening + CAC", "SliceThickness": 2.5}, False),
        ("Heart", {"CardiacSynchronizationTechnique": "PROSPECTIVE", "SliceThickness": 2.5}, True),
        ("Heart", {"CardiacSynchronizationTechnique": "PROSPECTIVE", "SliceThickness": 0.5}, False),
        ("Heart", {"CalciumScoringMassFactorPatient": 0.79, "SliceThickness": 3}, True),
        ("Chest", {"CalciumScoringMassFactorPatient": 0.0, "SliceThickness": 3}, False),
        ("Chest", {"CalciumScoringMassFactorDevice": [0.79, 0.83, 0.87], "SliceThickness": 3}, False),
        ("Arterial", {"ProtocolName": "Aorta SureStart"}, False),
        ("", {"ProtocolName": "SureStart"}, True),
        ("CTA tracker", {"AcquisitionType": "STATIONARY"}, True),
        ("Heart 0.5", {"AcquisitionType": "STATIONARY"}, False),
    ],
)
def test_the_header_decides_where_the_name_does_not(tmp_path, description, attributes, expected):
    assert passed_through(tmp_path, description, **attributes) is expected
