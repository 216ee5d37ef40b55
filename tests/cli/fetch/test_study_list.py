"""The list of accession numbers, as people and spreadsheets write it."""

import pytest

from quietscan.cli.fetch.study_list import ACCESSION, STUDY_UID, Wanted, read_list
from quietscan.cli.terminal import CommandError

UID = "1.2.826.0.1.3680043.8.498.1"


def listed(tmp_path, content):
    (tmp_path / "list.csv").write_bytes(content)
    return read_list(tmp_path / "list.csv")


@pytest.mark.parametrize(
    "content",
    [
        b"A1\n0042",
        b"\xef\xbb\xbfA1 \r\n\r\n\xc2\xa00042\r\n",
        b"A1;;\r0042;;\r;;\r",
        b'# lung study\n"A1"\n="0042"\n',
        "Name\tAccession\r\nMüller\tA1\r\nDoe\t0042\r\n".encode("utf-16"),  # Excel's "Unicode Text"
        b"Accession Number\nA1\n'0042\n",
        b'sep=;\r\nAccession numbers;;\r\n;;\r\nName;Acc. No.;Dose\r\n"M\xfcller; J";A1;1,5\r\nDoe, J;0042;2\r\n',
        b"Exam,Accession\nTotal Body Bone Scan,A1\n# 2 of 3,0042\n",
        b"Accession #,Site,ACC\nA1,ACC,7\n0042,Accession,8\n",
        b"Acc\nA1\n0042\n",
        b"PatientID;EHR Accession Number;Room\n7;A1;CT1\n8;0042;CT2\n",
        b"Prior accession,Accession\nB7,A1\nB8,0042\n",
        b'Note,Accession,Site\n"two\nlines, one cell",A1,Main\n,,\na 5" coil,0042,Main\n',
        b"MRN\tACCESSION_NUMBER\tStudy UID\n7\tA1\t1.2\nMRN\tACCESSION_NUMBER\tStudy UID\n8\t0042\t1.3\n",
    ],
)
def test_each_form_gives_the_same_list(tmp_path, content):
    assert listed(tmp_path, content) == [Wanted(ACCESSION, "A1"), Wanted(ACCESSION, "0042")]


def test_a_number_that_kept_its_digits_is_read(tmp_path):
    content = "Accession,n\n1234.0,1\n1.235E+03,1\n１２３６,1\n".encode()
    assert [name.value for name in listed(tmp_path, content)] == ["1234", "1235", "1236"]


def test_study_uids_are_told_by_their_form_or_their_heading(tmp_path):
    assert listed(tmp_path, f"{UID}\n2026.1.5\n".encode()) == [Wanted(STUDY_UID, UID), Wanted(ACCESSION, "2026.1.5")]
    assert listed(tmp_path, b"StudyInstanceUID,n\n1.2.3,4\n") == [Wanted(STUDY_UID, "1.2.3")]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (b"A1\n1.23457E+11\n", 'line 2: a spreadsheet has made a number of "1.23457E\\+11"'),
        (b"7,A1\n8,A2\n", 'line 1: several columns; write "Accession" above'),
        (b"A1,MAIN\nA2,ACC\nA3,MAIN\n", "line 1: several columns"),
        (b"A1\nAccession\nA2\n", "line 1: a row above the heading"),
        (b"Exam,MRN,Accession\nHead,5,7001\nChest, abdomen,7003,7002\n", "line 3: 4 columns"),
        (b"Exam,MRN,Accession,Note\nChest, abdomen,7003,7002,\n", "line 2: 5 columns"),
        (b"Exam,MRN,Accession,\nChest, abdomen,7003,7002\n", "line 2: a value under no heading"),
        (b"Exam,Accession,MRN\nHead,7001,5\n7002,7003\n", "line 3: 2 columns"),
        (b'Accession\tNote\nA1\t"tight IV\nA2\tfine\n', "line 2: its quotes do not fit"),
        (b'Accession\tNote\nA1\t"tight IV\nA2\tfine\nA3\tcoil 5"\n', "line 2: its quotes do not fit"),
        (b"Exam,Accession\nHead,7001\nChest,\n", 'line 3: nothing under "Accession"'),
        (b"Exam,Accession\nHead,7001\nTotal,1\n", "line 3: this looks like a total"),
        (b"Old accession,New accession\n1,2\n", "line 1: several columns are headed"),
        (b"A*\n", "line 1: .* no \\* or \\?"),
        (b"PK\x03\x04\x14\0", "save it as CSV"),
        (b"\r\n", "lists no accession number"),
    ],
)
def test_what_would_need_a_guess_is_refused_with_its_line(tmp_path, content, complaint):
    with pytest.raises(CommandError, match=complaint):
        listed(tmp_path, content)
