"""When each problem began. The dates outlast a reload, and through `problems.json` in the spool a restart."""

import json
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from .verdict import Kind, Problem

FORMAT_VERSION = 1
SETTLING_S = 180  # after a start or a reload, the slowest problem takes this long to show again


class Onsets:
    """The caller serialises the calls."""

    def __init__(self, spool_root: Path) -> None:
        self._path = spool_root / "problems.json"
        self._since: dict[str, float] = {}
        with suppress(OSError, ValueError, LookupError, TypeError):  # all that is lost with it is the dates
            if (saved := json.loads(self._path.read_bytes()))["version"] == FORMAT_VERSION:
                self._since = {key: float(moment) for key, moment in dict(saved["since"]).items()}
        self._saved = self._since
        self.unsettle()

    def unsettle(self) -> None:
        """Stages are being replaced, so a problem that is not seen for a while may not have ended."""
        self._in_doubt, self._settled_at = set(self._since), time.monotonic() + SETTLING_S

    def dated(self, problems: list[Problem], is_idle: bool) -> list[Problem]:
        """`is_idle`: no image waits. With no problem either, nothing is in doubt any more."""
        if (is_idle and not problems) or time.monotonic() > self._settled_at:
            self._in_doubt = set()
        now = time.time()
        dated = [replace(entry, since=min(entry.since or now, self._since.get(entry.key, now))) for entry in problems]
        standing = {entry.key: entry.since or now for entry in dated if entry.kind != Kind.STARTING}
        self._since = {key: since for key, since in self._since.items() if key in self._in_doubt} | standing
        return dated

    @property
    def is_saved(self) -> bool:
        return self._saved == self._since

    def save(self) -> None:
        """Raises OSError, and then is not due again until a date changes."""
        self._saved, draft = self._since, self._path.with_suffix(".new")
        draft.touch(0o600)
        draft.write_text(json.dumps({"version": FORMAT_VERSION, "since": self._saved}))
        draft.replace(self._path)
