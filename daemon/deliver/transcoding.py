"""Sending an object as it is, or through a worker if its syntax or its framing must change."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from pydicom.uid import UID, ExplicitVRBigEndian

from .. import MB
from ..dicom.header import data_set_offset
from ..dicom.syntaxes import is_decoded
from ..observe.contact import Contact
from ..process.worker import JobFailed, Worker, job_timeout_s
from ..spool.records import Item
from ..stage import Shared
from .channel import Channel, NeedsSyntax, OutgoingInstance, Refused, Unavailable

_KEEP_WORKER_S = 30
_MARGIN_BYTES = 4 * MB


class Transcoder:
    """Sends through one channel. It has its own worker, so that no filter job or other image can delay it."""

    def __init__(self, shared: Shared, channel: Channel, contact: Contact) -> None:
        self.worker, self._used_at = Worker(), 0.0
        self._shared, self._channel, self._contact = shared, channel, contact

    def close_if_idle(self) -> None:
        if time.monotonic() - self._used_at > _KEEP_WORKER_S:
            self.worker.close()

    def send(self, item: Item, instance: OutgoingInstance, mend: bool) -> int:
        """Send the object byte for byte, unless `mend` is set or the destination needs another syntax. Returns the
        status.
        """
        if mend:
            is_rewritten = is_decoded(instance.syntax) and instance.syntax != ExplicitVRBigEndian
            if syntaxes := (instance.syntax,) if is_rewritten else instance.other_syntaxes:
                return self._send_transcoded(item, instance, syntaxes[0])
        try:
            return self._send(item, instance)
        except NeedsSyntax as needed:
            return self._send_transcoded(item, instance, needed.syntax)

    def _send(self, item: Item, instance: OutgoingInstance) -> int:
        with self._contact.attempt(item.stored.size):
            return self._channel.send(instance)

    def _send_transcoded(self, item: Item, instance: OutgoingInstance, syntax: str) -> int:
        """Send a copy in this syntax, or else in the later ones of `other_syntaxes`, each tried once."""
        others = instance.other_syntaxes
        later = others[others.index(syntax) + 1 :] if syntax in others else others
        timeout_s = job_timeout_s(item.stored.decoded_bytes, self._shared.config.limits.filter_timeout_s)
        with self._scratch_file(item) as copy:
            try:
                self.worker.transcode(instance.path, copy, syntax, timeout_s)
                self._used_at = time.monotonic()
                return self._send(
                    item,
                    replace(instance, path=copy, offset=data_set_offset(copy), syntax=syntax, other_syntaxes=later),
                )
            except NeedsSyntax as needed:
                syntax = needed.syntax
            except JobFailed as error:
                if not (later and UID(syntax).is_transfer_syntax and UID(syntax).is_compressed):
                    reason = "it does not accept the image's transfer syntax, and transcoding failed"
                    raise Refused(reason, str(error)) from None
                syntax = next(other for other in later if not UID(other).is_compressed)
        if syntax not in later:
            raise Unavailable("it changed the syntaxes that it accepts")
        return self._send_transcoded(item, instance, syntax)

    @contextmanager
    def _scratch_file(self, item: Item) -> Iterator[Path]:
        """A file for the transcoded copy. It is in memory if the disk is full, as only deliveries free room."""
        files = self._shared.spool.files
        if files.free_bytes() < 2 * (item.stored.decoded_bytes + item.stored.size) + _MARGIN_BYTES:
            with open(os.memfd_create("transcoded"), "rb") as memory:  # noqa: PTH123
                yield Path(f"/proc/{os.getpid()}/fd/{memory.fileno()}")
            return
        copy = files.new()
        try:
            yield copy
        finally:
            copy.unlink(missing_ok=True)
