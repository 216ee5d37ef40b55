"""`quietscan demo`: a scanner, a node and a PACS on this machine, for a few seconds."""

import socket
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Annotated

import typer
from PIL import Image
from pydicom import Dataset
from pynetdicom import AE, _config, evt

from quietscan.daemon.config.schema import Config
from quietscan.daemon.deliver.channel import NeedsSyntax, OutgoingInstance, Refused, Unavailable
from quietscan.daemon.deliver.cstore import DimseChannel
from quietscan.daemon.denoise.ct import ADAPTER as CT
from quietscan.daemon.denoise.nm import ADAPTER as NM
from quietscan.daemon.denoise.table import filter_for
from quietscan.daemon.dicom.ct_slices import slices
from quietscan.daemon.dicom.encoding import load, stored_frames
from quietscan.daemon.dicom.header import Header
from quietscan.daemon.dicom.values import frame_macros, integer, items, text
from quietscan.daemon.dimse.negotiate import Peer
from quietscan.daemon.node import Node
from quietscan.daemon.observe import logs
from quietscan.daemon.spool.spool import Spool

from ..folders import objects_in, require_writable
from ..pictures import SOFT_TISSUE, contact_sheet, count_window, greyscale
from ..terminal import CommandError, counted, progress_bar, say, warn

_HOST = "127.0.0.1"
_SLICES = 12
_PATIENCE_S = 600


def demo(
    folder: Annotated[Path | None, typer.Argument(help="DICOM files to send in place of simulated ones.")] = None,
    picture: Annotated[Path, typer.Option(metavar="FILE", help="The before/after PNG.")] = Path("quietscan-demo.png"),
) -> None:
    """Start a node and a small PACS on loopback, send them CT and SPECT, and show what arrived."""
    require_writable(picture)
    logs.start_logging("text", "error")
    with tempfile.TemporaryDirectory(prefix="quietscan-demo-") as name:
        scratch = Path(name)
        sources = list(objects_in(folder or _simulate(scratch / "scanner")))
        if not sources:
            raise CommandError(f"{folder}: no DICOM objects found")
        with _pacs(scratch / "pacs") as pacs_port, _node(scratch / "spool", pacs_port) as config:
            say(f"scanner -> quietscan at {_HOST}:{config.listen.port} -> PACS at {_HOST}:{pacs_port}")
            started = time.monotonic()
            _send(sources, config)
            held = _await_delivery(config)
            seconds = time.monotonic() - started
        arrived = list(objects_in(scratch / "pacs"))
        say(f"Sent {counted(len(sources), 'object')}. After {seconds:.1f} s the PACS has {len(arrived):,}:")
        rows = _report(arrived, sources)
    if rows:
        contact_sheet(rows).save(picture, "PNG")
    say(f"Before and after: {picture}" if rows else "Nothing was eligible for a filter, so there is no picture.")
    if held:
        raise CommandError(
            f"{counted(held, 'item')} held; `quietscan denoise` on the folder names the files and the causes"
        )


def _simulate(folder: Path) -> Path:
    from .simulated import simulated_study  # brings in the filters, which other commands do without

    say("Simulating a low-dose chest CT and a SPECT acquisition.")
    folder.mkdir()
    for number, dataset in enumerate(simulated_study(_SLICES)):
        dataset.save_as(folder / f"{number:03}.dcm", enforce_file_format=True)
    return folder


@contextmanager
def _pacs(folder: Path) -> Iterator[int]:
    def keep(event: evt.Event) -> int:
        (folder / f"{uuid.uuid4().hex}.dcm").write_bytes(event.encoded_dataset())
        return 0

    folder.mkdir()
    _config.UNRESTRICTED_STORAGE_SERVICE = True  # documented, despite the underscore
    pacs = AE("PACS")
    pacs.maximum_pdu_size = 0
    server = pacs.start_server((_HOST, 0), block=False, evt_handlers=[(evt.EVT_C_STORE, keep)])
    assert server
    try:
        yield server.server_address[1]
    finally:
        pacs.shutdown()


@contextmanager
def _node(spool: Path, pacs_port: int) -> Iterator[Config]:
    with ExitStack() as stack:
        dicom, web = (stack.enter_context(socket.create_server((_HOST, 0))).getsockname()[1] for _ in range(2))
    config = Config.model_validate(
        {
            "listen": {"port": dicom},
            "spool": {"path": spool, "min_free_mb": 64},
            "metrics": {"port": web},
            "workers": 2,
            "destinations": {"pacs": {"ae_title": "PACS", "host": _HOST, "port": pacs_port}},
            "rules": [
                {"name": "ct", "match": {"Modality": "CT"}, "filter": CT.name},
                {"name": "nm", "match": {"Modality": "NM"}, "filter": NM.name},
            ],
        }
    )
    say("Starting the node. The first start compiles the filters, which can take a minute.")
    node, deadline = Node(config), time.monotonic() + _PATIENCE_S
    node.start()
    try:
        while not node.is_warm:
            if time.monotonic() > deadline:
                raise CommandError("the node's workers did not start; see the errors above")
            time.sleep(0.05)
        yield config
    finally:
        node.stop()


def _send(sources: list[tuple[Path, Header]], config: Config) -> None:
    node = Peer("SCANNER", config.listen.ae_title, _HOST, config.listen.port, None, 60)
    with closing(DimseChannel(node)) as scanner, progress_bar() as progress:
        for path, header in progress.track(sources, description="Sending"):
            sop_class, instance = (text(header.attributes, keyword) for keyword in ("SOPClassUID", "SOPInstanceUID"))
            try:
                scanner.send(OutgoingInstance(path, header.offset, sop_class, instance, header.syntax))
            except (NeedsSyntax, Refused, Unavailable, ValueError) as error:
                warn(f"{path}: the node did not take it: {error}")


def _await_delivery(config: Config) -> int:
    """Returns the number of held items."""
    with closing(Spool.visit(config.spool.path)) as spool:
        before, deadline = None, 0.0
        while (tallies := spool.overview.tallies()) and any(tally.state == "waiting" for tally in tallies):
            if tallies != before:
                before, deadline = tallies, time.monotonic() + _PATIENCE_S
            if time.monotonic() > deadline:
                raise CommandError("the node has stopped delivering; see the errors above")
            time.sleep(0.05)
        return sum(tally.count for tally in tallies)


def _report(
    arrived: list[tuple[Path, Header]], sources: list[tuple[Path, Header]]
) -> list[list[tuple[str, Image.Image]]]:
    """Print each series, and return a before and after for the longest derived series of each filter."""
    originals = {text(header.attributes, "SOPInstanceUID"): path for path, header in sources}
    series = defaultdict(list)
    for path, header in sorted(arrived, key=lambda entry: integer(entry[1].attributes, "InstanceNumber")):
        series[text(header.attributes, "SeriesInstanceUID")].append((path, header.attributes))
    lines, rows = [], {}
    for members in sorted(series.values(), key=len):
        path, attributes = members[len(members) // 2]
        derived = text(attributes, "SOPInstanceUID") not in originals
        modality, description = text(attributes, "Modality"), text(attributes, "SeriesDescription")
        lines.append(
            f"  {modality:3} {description:40} {counted(len(members), 'derived object' if derived else 'original')}"
        )
        if derived:
            after = load(path)
            (source,) = items(frame_macros(after, "DerivationImageSequence")[0], "SourceImageSequence")
            before = load(originals[text(source, "ReferencedSOPInstanceUID")])
            rows[modality] = _panels(before, after)
    for line in sorted(lines):
        say(line)
    return [rows[modality] for modality in sorted(rows)]


def _panels(before: Dataset, after: Dataset) -> list[tuple[str, Image.Image]]:
    if filter_for(before) == CT.name:
        frames, window, names = [next(slices(image)).hu for image in (before, after)], SOFT_TISSUE, ("CT", "LC-NLM")
    else:
        frames = [stored_frames(image)[0] for image in (before, after)]
        window, names = count_window(frames[0]), ("NM", "AAR")
    captions = f"{names[0]} as received", f"{names[0]} after {names[1]}"
    return [(caption, greyscale(frame, window)) for caption, frame in zip(captions, frames, strict=True)]
