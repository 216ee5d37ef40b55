"""Series that are measured, maps and pages pass through; the diagnostic series of the same study are filtered."""

import pytest
from pydicom import uid

from quietscan.daemon.denoise.eligibility import SkipReason
from quietscan.daemon.denoise.pipeline import load_if_eligible
from quietscan.daemon.dicom.values import new_item
from rig.catalogue import changed, ct, enhanced_ct, write

COMBINED = "Cardiac^CaScore_CorCTA (Adult)"
SIEMENS_GATING = ["TP70PC0901", "OSCRATEMIN063BPM", "OSCRATEAVG066BPM"]


def reason(tmp_path, dataset, **options):
    outcome = load_if_eligible(write(dataset, tmp_path / "slice.dcm"), "lc-nlm", **options)
    return outcome if isinstance(outcome, SkipReason) else None


def passed_through(tmp_path, description, **attributes):
    found = reason(tmp_path, ct(size=8, SeriesDescription=description, **attributes))
    assert found in (None, SkipReason.MEASUREMENT)
    return bool(found)


@pytest.mark.parametrize(
    "description",
    [
        *("DS_CaScSeq  3.0  B35f  70%", "CaScSeq 3.0 Qr36", "Fl_CaSc 3.0", "CaScoring", "CaSc3.0", "CorCTA CaSc"),
        *("SMART SCORE FOV", "Smartscore - Gated 0.35 sec", "Calcium Score", "HeartBeat-CS", "Ca-Score", "CA++ SCORE"),
        *("CAC", "Agatston", "Coronary calcium", "Score calcique"),
        *("PreMonitoring  10.0  B30s", "Monitoring 10.0 Br36", "TestBolus 10.0 B30f", "CTA PreMonitoring"),
        *("Smart Prep Series", "SmartPrep", "locator", "tracker", "SureStart", "S&V", "Real Prep", "Bolus Tracking"),
        *("CA SCR", "Cardiac Ca Scr", "Perfusion 5.0 H20f", "DynMulti4D 5.0", "VPCT", "CTP 80kV", "Brain Perf"),
        *("QCT L1-L3", "Osteo 10.0 S80s", "BMD spine", "CTAC 3.75", "AC_CT_WB 5.0", "CT Atten Cor", "kV CBCT"),
        *(
            "CT for AC",
            "4DCT Lung 50%",
            "Thorax_4D_CT",
            "AC for PET",
            "AC  Thorax  5.0  B08s",
            "PET AC",
            "CT WB_AC 5.0",
        ),
        *("RAD THER HELICAL", "CT1:RespCT 3.0 B31f 50% Ex"),
        *("RT Planning 2.0", "RT_Thorax 3.0 B31f", "CT Sim pelvis", "Radiotherapy planning", "DynaCT Head Nat Fill"),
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
        *("LUNG CA SCR", "LDCT_CA_SCR 2.5", "Ca Scr Lung", "Lung Ca Screening", "Abd r/o perf", "CTP404", "CTPA 1.0"),
        *("RT KNEE", "RT_SHOULDER", "CT AC joint", "Osteomyelitis foot", "TAVR planning CT", "Post radiotherapy"),
        *("Biopsy 2.4 B30s", "i-Sequence", "CT fluoro", "70 keV", "VNC", "Water enema", "Abdomen (water)"),
        *("Parathyroid 4DCT", "AC joint 1.0", "AC-PC axial", "Thorax AC", "RT DECUB", "Accession"),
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
        ("Pro Gated CS 3.0 I30f 3 70%", {"SliceThickness": 3}, True),
        ("", {"ScanOptions": SIEMENS_GATING, "SliceThickness": 3}, True),
        ("", {"ScanOptions": SIEMENS_GATING, "SliceThickness": 0.75}, False),
        ("", {"ScanOptions": SIEMENS_GATING, "SliceThickness": 3, "ContrastBolusAgent": "Iomeron"}, False),
        ("", {"ScanOptions": ["XOP", "DSEQ", "A4TP00000"], "SliceThickness": 3}, False),
        ("", {"ScanOptions": SIEMENS_GATING, "SliceThickness": 2, "ContrastBolusAgent": "w/o"}, True),
        ("Calcium 2.5mm", {"SliceThickness": 2.5}, True),
        ("Calcium suppressed", {"SliceThickness": 2.5}, False),
        ("", {"HeartRate": 62, "SliceThickness": 2.5}, True),
        ("Chest non-gated ASIR 40%", {"SliceThickness": 2.5}, False),
        ("5mm", {"ProtocolName": "Stroke perfusion", "ScanOptions": "CINE MODE"}, True),
        ("Head 5mm", {"ProtocolName": "Stroke perfusion", "ScanOptions": "HELICAL MODE"}, False),
        ("Head", {"ImageType": ["ORIGINAL", "PRIMARY", "PERFUSION", "NONE"]}, True),
        ("Pelvis 2.0", {"StudyDescription": "RT^RT_Pelvis (Adult)", "ProtocolName": "RT_Pelvis"}, True),
        ("Pelvis 2.0", {"StudyDescription": "RT^RT_Pelvis (Adult)"}, True),
        ("Thorax 2.0", {"StudyDescription": "RT^RCCT_THORAX_8F (Adult)"}, True),
        ("Pelvis 2.0", {"StudyDescription": "Specials^RT_Pelvis (Adult)"}, True),
        ("Knee 1.0", {"StudyDescription": "Lower Extremities^RT_Knee (Adult)"}, False),
        ("Pelvis 2.0", {"StudyDescription": "CT Guidance Radiation Therapy Fields"}, True),
        ("Pelvis 2.0", {"StudyDescription": "CT GUIDE PLACEMENT RT FLDS"}, True),
        ("AC Gelenk", {}, False),
        ("Knee 1.0", {"StudyDescription": "RT^KNEE"}, False),
        ("", {"ManufacturerModelName": "Pinnacle3"}, True),
        ("Pelvis 2.0", {"ManufacturerModelName": "Discovery CT590 RT"}, True),
        ("Pelvis 2.0", {"ConvolutionKernel": "Sd40f"}, True),
        ("", {"Manufacturer": "Varian Medical Systems"}, True),
        ("Thorax 1.0", {"ProtocolName": "PET CTAC wholebody"}, False),
    ],
)
def test_the_header_decides_where_the_name_does_not(tmp_path, description, attributes, expected):
    assert passed_through(tmp_path, description, **attributes) is expected


@pytest.mark.parametrize("groups", ["SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"])
@pytest.mark.parametrize(
    ("macro", "technique"),
    [
        ("CardiacSynchronizationSequence", {"NominalPercentageOfCardiacPhase": 70}),
        ("CTReconstructionSequence", {"ConvolutionKernel": "Sa36f"}),
        ("UnassignedPerFrameConvertedAttributesSequence", {"ScanOptions": SIEMENS_GATING}),
    ],
)
def test_technique_counts_in_any_functional_group(tmp_path, groups, macro, technique):
    dataset = changed(enhanced_ct([(1, 0)], uid.LegacyConvertedEnhancedCTImageStorage), SliceThickness=None)
    dataset[groups][0].PixelMeasuresSequence = [new_item(SliceThickness=3)]
    assert reason(tmp_path, dataset) is None
    setattr(dataset[groups][0], macro, [new_item(**technique)])
    assert reason(tmp_path, dataset) == "measurement"


def test_an_enhanced_images_contrast_agent_tells_an_angiogram_from_a_score(tmp_path):
    dataset = changed(enhanced_ct([(1, 0)]), SliceThickness=3, CardiacSynchronizationTechnique="PROSPECTIVE")
    dataset.ContrastBolusAgentSequence = [new_item(ContrastBolusAgentNumber=1)]
    assert reason(tmp_path, dataset) is None
    dataset.SharedFunctionalGroupsSequence[0].ContrastBolusUsageSequence = [
        new_item(ContrastBolusAgentAdministered="NO")
    ]
    assert reason(tmp_path, dataset) == "measurement"


@pytest.mark.parametrize(
    ("kind", "description", "attributes", "expected"),
    [
        ("DERIVED/PRIMARY/AXIAL/GSI MD", "2.5mm", {}, "other_units"),
        ("ORIGINAL/PRIMARY/AXIAL", "2.5mm IODINE(WATER)", {}, "other_units"),
        ("ORIGINAL/PRIMARY/AXIAL", "Uric Acid (HAP) 1.25", {}, "other_units"),
        ("ORIGINAL/PRIMARY/AXIAL", "Iodine no Water", {}, "other_units"),
        ("DERIVED/PRIMARY/AXIAL/GSI MONO", "70keV", {}, None),
        ("ORIGINAL/PRIMARY/AXIAL", "Abdomen iodine 80 ml", {}, None),
        ("DERIVED/SECONDARY/OTHER/CT_SOM5 PROT", "", {}, "burned_in"),
        ("DERIVED/SECONDARY/DOSE_INFO", "", {}, "burned_in"),
        ("DERIVED/SECONDARY/AXIAL", "Dose Report", {}, "burned_in"),
        ("DERIVED/SECONDARY/OTHER", "Results", {"ConversionType": "WSD"}, "burned_in"),
        ("DERIVED/SECONDARY", "Graph", {"PixelSpacing": None, "ImageOrientationPatient": None}, "burned_in"),
        ("DERIVED/SECONDARY/OTHER/CSA MPR", "Coronal", {"ConversionType": "WSD"}, None),
        ("ORIGINAL/PRIMARY/AXIAL", "Liver protocol", {}, None),
    ],
)
def test_material_maps_and_pages_pass_through(tmp_path, kind, description, attributes, expected):
    dataset = ct(size=8, ImageType=kind.split("/"), SeriesDescription=description, **attributes)
    assert reason(tmp_path, dataset) == expected


def test_overlooking_one_reason_hides_no_other(tmp_path):
    despite = {SkipReason.MEASUREMENT}
    assert reason(tmp_path, ct(size=8, series="CBCT"), despite=despite) is None
    assert reason(tmp_path, ct(size=8, series="CBCT", RescaleType="MGML"), despite=despite) == "other_units"
