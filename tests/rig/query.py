"""Archives to fetch from: DCMTK's, and one by DIMSE and one by DICOMweb with the faults that a test gives them."""

import contextlib
import io
import json
import socket
import sys
import time
from fnmatch import fnmatchcase
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

from pydicom import uid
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
from rig.cloud import Quiet, Served
from rig.peers import Storescp
from rig.processes import HOST, Server
from rig.scripted import CLASSES, Pacs

TODAY = time.strftime("%Y%m%d")
REQUIRED = (*UNIQUE_KEYS.values(), "StudyDate", "StudyTime", "AccessionNumber", "PatientID", "Modality")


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
    """Single values, wildcards in short strings, lists of UIDs, and ranges of dates and times."""
    for element in query:
        if element.is_empty or element.keyword not in image:
            continue
        value = image.get(element.keyword)
        if element.VR in ("DA", "TM") and "-" in element.value:
            if not element.value.partition("-")[0] <= value <= element.value.partition("-")[2]:
                return False
        elif element.VR == "SH" and "*" in element.value:
            if not fnmatchcase(value, element.value):
                return False
        elif value not in (element.value if element.VM > 1 else [element.value]):
            return False
    return True


class Index:
    """What an archive holds, and the faults that a test gives it, whatever its protocol.

    `on_query(query, rows)` returns the rows to list, and `on_retrieval(level, images)` the images to send. Either may
    return the name of a fault instead. `before_sending(image)` may stall, or return False to fail one.
    """

    node = None

    def hold(self, images, is_terse=False):
        """A terse archive answers with the required keys alone."""
        self.images, self.is_terse, self.moves, self.sent = list(images), is_terse, [], []
        self.on_query = self.on_retrieval = lambda asked, found: found
        self.before_sending = lambda image: True
        return self

    def rows(self, query):
        key, groups = UNIQUE_KEYS[query.QueryRetrieveLevel], {}
        for image in self.images:
            if matches(query, image):
                groups.setdefault(image.get(key), []).append(image)
        return self.on_query(query, [self._row(query, group) for group in groups.values()])

    def _row(self, query, group):
        told = {
            "ModalitiesInStudy": sorted({image.Modality for image in group}),
            "NumberOfStudyRelatedSeries": len({image.SeriesInstanceUID for image in group}),
            "NumberOfStudyRelatedInstances": len(group),
            "NumberOfSeriesRelatedInstances": len(group),
        }
        keys = (element.keyword for element in query if element.keyword in REQUIRED or not self.is_terse)
        return new_item(**{keyword: told.get(keyword, group[0].get(keyword)) for keyword in keys})

    def chosen(self, query):
        images = [image for image in self.images if matches(query, image)]
        self.moves.append(len(images))
        return self.on_retrieval(query.QueryRetrieveLevel, images)


class Queryable(Index, Pacs):
    FAULTS = (("refuse", 0xC000), ("level", 0xA900), ("forbid", 0x0124), ("busy", 0xA700), ("error", 0x0110))

    def __init__(self, images=(), **options):
        super().__init__(**options)
        self.hold(images, is_terse=True)
        for model in (StudyRootQueryRetrieveInformationModelFind, StudyRootQueryRetrieveInformationModelMove):
            self.ae.add_supported_context(model)
        for sop_class in CLASSES:
            self.ae.add_requested_context(sop_class, uid.ExplicitVRLittleEndian)
        self.handlers += [(evt.EVT_C_FIND, self._find), (evt.EVT_C_MOVE, self._move), (evt.EVT_CONN_OPEN, _no_delay)]

    def _find(self, event):
        rows = self.rows(event.identifier)
        yield from self._fault(event, rows) if isinstance(rows, str) else ((0xFF01, row) for row in rows)

    def _move(self, event):
        self.request, images = event.request, self.chosen(event.identifier)
        if images in ("abort", "trickle"):
            yield from self._fault(event, images)
        yield (HOST, self.node.port, {"evt_handlers": [(evt.EVT_CONN_OPEN, _to_send)]}) if self.node else (None, None)
        yield len(images)
        if isinstance(images, str):
            yield from self._fault(event, images)
        for image in images:
            is_readable = self.before_sending(image) is not False
            self.sent += [image] * is_readable
            yield 0xFF00, image if is_readable else new_item(SOPInstanceUID=image.SOPInstanceUID)

    def _fault(self, event, name):
        while name == "trickle" and event.assoc.dul.is_alive() and not event.assoc.acse.is_aborted():
            pending = type(event.request)()
            pending.MessageIDBeingRespondedTo, pending.Status = event.request.MessageID, 0xFF00
            event.assoc.dimse.send_msg(pending, event.context.context_id)
            time.sleep(0.03)
        if name == "abort":
            event.assoc.abort()
        yield dict(self.FAULTS).get(name, 0), None


def _no_delay(event):
    event.assoc.dul.socket.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _to_send(event):
    """pynetdicom's reactor would now and then take a response, which the sender then waits 30 s for."""
    _no_delay(event)
    take = event.assoc.dimse.get_msg
    event.assoc.dimse.get_msg = lambda block=False: take(block) if block else (None, None)


class WebArchive(Index, Served):
    """QIDO-RS and WADO-RS. `finish(request, status, body, headers)` may return another answer."""

    FAULTS = (("refuse", 400), ("level", 405), ("forbid", 403), ("busy", 429), ("error", 500))

    def __init__(self, images=()):
        self.hold(images)
        self.finish = lambda request, *answer: answer
        super().__init__()

    def start(self):
        return self

    def entry(self, **more):
        return {"url": self.url, "ae_title": "PACS", **more}

    def handle_error(self, *_):
        assert isinstance(sys.exception(), ConnectionError)

    def answer(self, path):
        words, asked = urlsplit(path).path.split("/")[1:], dict(parse_qsl(urlsplit(path).query))
        level = {"studies": "STUDY", "series": "SERIES", "instances": "IMAGE"}.get(words[len(words) % 2 - 2])
        if level is None or words[0] not in ("studies", "series"):
            return 404, b"", {}
        keys = {"QueryRetrieveLevel": level, **dict(zip(UNIQUE_KEYS.values(), words[1::2], strict=False))}
        if len(words) % 2:
            offset, limit = int(asked.pop("offset", 0)), int(asked.pop("limit"))
            returned = [UNIQUE_KEYS[level], *filter(None, asked.pop("includefield", "").split(","))]
            found = self.rows(new_item(**dict.fromkeys(returned) | keys | asked))
        else:
            found = self.chosen(new_item(**keys))
        if isinstance(found, str):
            return dict(self.FAULTS).get(found, found), b"", {}
        if len(words) % 2:
            return 200, json.dumps([row.to_json_dict() for row in found[offset:][:limit]]).encode(), {}
        readable = [image for image in found if self.before_sending(image) is not False]
        self.sent += readable
        parts = b"".join(b"--b\r\nContent-Type: application/dicom\r\n\r\n%s\r\n" % as_file(image) for image in readable)
        status = 200 if len(readable) == len(found) else 206 if readable else 410
        return status, parts + b"--b--", {"Content-Type": 'multipart/related; type="application/dicom"; boundary=b'}

    class Handler(Quiet):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self):
            status, body, headers = self.server.finish(self, *self.server.answer(self.path))
            if not isinstance(status, str):
                return self.reply(status, body, *headers.items())
            self.close_connection = True
            if status == "trickle":
                self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/dicom\r\n\r\n")
            while status == "trickle":
                self.wfile.write(b" ")
                time.sleep(0.03)
            return None


def as_file(image):
    image.save_as(buffer := io.BytesIO(), enforce_file_format=True)
    return buffer.getvalue()
