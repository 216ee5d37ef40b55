"""Archives that answer C-FIND and C-MOVE: DCMTK's, and one with the faults that a test gives it."""

import contextlib
import io
import time
from types import SimpleNamespace

from pydicom import Dataset, uid
from pynetdicom import evt
from pynetdicom.sop_class import (
    StudyRootQueryRetrieveInformationModelFind,
    StudyRootQueryRetrieveInformationModelMove,
)

from needs import program
from quietscan.cli.main import program as quietscan_program
from quietscan.cli.terminal import CommandError
from quietscan.daemon.dicom.values import new_item
from quietscan.daemon.fetch.source import UNIQUE_KEYS
from rig.catalogue import changed, ct_series
from rig.peers import Storescp
from rig.processes import HOST, Server
from rig.scripted import CLASSES, Pacs

TODAY = time.strftime("%Y%m%d")


def scan(accession, count=2, series="Chest", date=TODAY, size=64, **attributes):
    """A CT series in the study that has this accession number."""
    images = ct_series(count, f"{accession} {series}", size, SeriesDescription=series, **attributes)
    return in_study(accession, images, date)


def in_study(accession, images, date=TODAY):
    study = uid.generate_uid(entropy_srcs=[accession])
    return [changed(image, AccessionNumber=accession, StudyInstanceUID=study, StudyDate=date) for image in images]


def fetch(node, *arguments):
    """`quietscan fetch` in this process: its status, and all that it printed."""
    output = io.StringIO()
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        try:
            command = ["fetch", "--config", node.config_path, *arguments]
            status = quietscan_program("fetch")(list(map(str, command)), standalone_mode=False) or 0
        except CommandError as error:
            status = 1
            print(error)
    return SimpleNamespace(status=status, text=output.getvalue())


class Dcmqrscp(Server):
    """It has no instance counts, no descriptions and no ModalitiesInStudy."""

    ae_title = "DCMQR"
    entry = Storescp.entry

    def know(self, node):
        (self.folder / "index").mkdir()
        (self.folder / "dcmqrscp.cfg").write_text(
            f"NetworkTCPPort = {self.port}\nMaxPDUSize = 16384\nMaxAssociations = 16\n"
            f"HostTable BEGIN\nnode = ({node.ae_title}, {HOST}, {node.port})\nHostTable END\n"
            "VendorTable BEGIN\nVendorTable END\n"
            f"AETable BEGIN\n{self.ae_title} {self.folder / 'index'} RW (200, 1024mb) ANY\nAETable END\n"
        )
        self.environment["TCP_NODELAY"] = "1"

    def command(self):
        return [program("dcmqrscp"), "--config", self.folder / "dcmqrscp.cfg"]


def matches(query, image):
    """Single values, lists of UIDs, and ranges of dates and times."""
    for element in query:
        if element.is_empty or element.keyword not in image:
            continue
        value = image.get(element.keyword)
        if element.VR in ("DA", "TM") and "-" in element.value:
            if not element.value.partition("-")[0] <= value <= element.value.partition("-")[2]:
                return False
        elif value not in (element.value if element.VM > 1 else [element.value]):
            return False
    return True


class Queryable(Pacs):
    """It answers with the required keys alone. `before_sending(image)` may stall, or return False to fail one."""

    def __init__(self, images=(), **options):
        super().__init__(**options)
        self.images, self.node, self.moves, self.before_sending = list(images), None, [], lambda image: True
        for model in (StudyRootQueryRetrieveInformationModelFind, StudyRootQueryRetrieveInformationModelMove):
            self.ae.add_supported_context(model)
        for sop_class in CLASSES:
            self.ae.add_requested_context(sop_class, uid.ExplicitVRLittleEndian)
        self.handlers += [(evt.EVT_C_FIND, self._find), (evt.EVT_C_MOVE, self._move)]

    def _find(self, event):
        query = event.identifier
        key = UNIQUE_KEYS[query.QueryRetrieveLevel]
        for image in {image.get(key): image for image in self.images if matches(query, image)}.values():
            answer = Dataset()
            for keyword in (key, "StudyDate", "StudyTime", "AccessionNumber", "Modality"):
                if keyword in query:
                    setattr(answer, keyword, image.get(keyword))
            yield 0xFF01, answer

    def _move(self, event):
        images = [image for image in self.images if matches(event.identifier, image)]
        self.moves.append(len(images))
        yield (HOST, self.node.port) if self.node else (None, None)
        yield len(images)
        for image in images:
            yield (
                0xFF00,
                image if self.before_sending(image) is not False else new_item(SOPInstanceUID=image.SOPInstanceUID),
            )
