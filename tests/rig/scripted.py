"""A PACS that behaves as a test tells it to, and a scanner that reports each status."""

from contextlib import closing
from io import BytesIO

import pydicom
from pydicom import uid
from pynetdicom import AE, ALL_TRANSFER_SYNTAXES, evt

from quietscan.daemon.deliver.channel import OutgoingInstance
from quietscan.daemon.deliver.cstore import DimseChannel
from quietscan.daemon.dicom.values import new_item
from quietscan.daemon.dimse.association import Service
from quietscan.daemon.dimse.negotiate import Peer, associate
from rig.peers import Storescp
from rig.processes import HOST, free_port

CLASSES = (uid.CTImageStorage, uid.NuclearMedicineImageStorage, uid.SecondaryCaptureImageStorage)


class Pacs:
    """`answer(event)` gives each C-STORE's status. What it answers with success or a warning is kept."""

    ae_title = "PACS"
    entry = Storescp.entry

    def __init__(self, answer=lambda event: 0, classes=CLASSES, syntaxes=ALL_TRANSFER_SYNTAXES):
        self.answer, self.port, self.kept, self.tries, self.associations = answer, free_port(), [], 0, 0
        self.ae = AE(self.ae_title)
        self.ae.maximum_pdu_size = 0
        for sop_class in ("1.2.840.10008.1.1", *classes):
            self.ae.add_supported_context(sop_class, syntaxes)
        self.handlers = [(evt.EVT_C_STORE, self._store), (evt.EVT_ACCEPTED, self._count)]

    def start(self):
        self.ae.start_server((HOST, self.port), block=False, evt_handlers=self.handlers)
        return self

    def kill(self):
        self.ae.shutdown()

    def _count(self, _event):
        self.associations += 1

    def _store(self, event):
        self.tries += 1
        status = self.answer(event)
        if isinstance(status, int) and (status in (0, 1) or status >> 12 == 0xB):
            self.kept.append(event.encoded_dataset())
        return status

    def datasets(self):
        return [pydicom.dcmread(BytesIO(encoded)) for encoded in self.kept]

    def uids(self):
        return {dataset.SOPInstanceUID for dataset in self.datasets()}


def status(code, comment):
    return new_item(Status=code, ErrorComment=comment)


def encoded(dataset):
    """The data set's bytes, without the file meta."""
    buffer = BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return without_meta(buffer.getvalue())


def without_meta(file):
    return file[144 + int.from_bytes(file[140:144], "little") :]


def peer(target, calling="SCANNER", called=None):
    return Peer(calling, called or target.ae_title, HOST, target.port, None, 30)


class Scanner:
    """One association, on which anything at all can be sent as a data set."""

    def __init__(self, target, classes=CLASSES, syntax=uid.ExplicitVRLittleEndian, **titles):
        self.syntax = syntax
        self.association = associate(peer(target, **titles), [(sop_class, syntax) for sop_class in classes])

    def begin(self, data, sop_class=uid.CTImageStorage, instance="1.2.3"):
        context = self.association.context(sop_class, self.syntax)
        self.association.request(
            context, Service.C_STORE, data, Priority=0, AffectedSOPClassUID=sop_class, AffectedSOPInstanceUID=instance
        )

    def send_bytes(self, data, *uids):
        self.begin(BytesIO(data), *uids)
        return self.association.response().status

    def send(self, dataset):
        return self.send_bytes(encoded(dataset), dataset.SOPClassUID, dataset.SOPInstanceUID)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.association.release()


def send(target, datasets, **titles):
    """Send data sets that must all be acknowledged, and return their UIDs."""
    with Scanner(target, {dataset.SOPClassUID for dataset in datasets}, **titles) as scanner:
        assert [scanner.send(dataset) for dataset in datasets] == [0] * len(datasets)
    return {dataset.SOPInstanceUID for dataset in datasets}


def send_files(target, headers):
    """Send files in their own syntaxes, byte for byte. `headers` maps each path to its header."""
    with closing(DimseChannel(peer(target))) as channel:
        for path, header in headers.items():
            uids = str(header.attributes.SOPClassUID), str(header.attributes.SOPInstanceUID)
            assert channel.send(OutgoingInstance(path, header.offset, *uids, header.syntax)) == 0
