"""The files in tests/field, through the node."""

from io import BytesIO

import numpy as np
import pydicom
from pydicom import uid

from quietscan.daemon.dicom.header import read_header
from rig.catalogue import FIELD, FIELD_CT, hounsfield, source_of
from rig.scripted import send_files, without_meta


def test_each_arrives_whole_at_any_pacs_and_each_ct_is_filtered(stand):
    classes = (uid.CTImageStorage, read_header(FIELD / "sr_trailing_zeros.dcm").attributes.SOPClassUID)
    pacs = stand.pacs(classes=classes).start()
    picky = stand.pacs(classes=classes, syntaxes=[uid.ImplicitVRLittleEndian]).start()
    dcmtk = stand.storescp("+xa").start()
    node = stand.node(destinations={"pacs": pacs.entry(), "picky": picky.entry(), "dcmtk": dcmtk.entry()}).start()
    headers = {path: read_header(path) for path in (*FIELD_CT, FIELD / "sr_trailing_zeros.dcm")}
    send_files(node, headers)
    assert node.settle() == []
    changed = [path.stem for path in headers if without_meta(path.read_bytes()) not in map(without_meta, pacs.kept)]
    assert changed == ["ct_stray_item_delimiter"]  # or it would be stored without its pixels
    assert sum("PixelData" in image for image in dcmtk.datasets()) == 2 * len(FIELD_CT)
    assert picky.uids() >= {header.attributes.SOPInstanceUID for header in headers.values()}
    assert len({image.PixelData for image in picky.datasets() if "PixelData" in image and not source_of(image)}) == 3
    derived = [pydicom.dcmread(BytesIO(file)) for file in pacs.kept + picky.kept if b"Denoised by" in file]
    assert len(derived) == 2 * len(FIELD_CT)
    assert all(np.array_equal(hounsfield(image), hounsfield(derived[0])) for image in derived)
