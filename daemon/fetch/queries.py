"""One query to any kind of archive: tried again if its trouble may pass, and without the optional keys if need be."""

from collections import Counter
from collections.abc import Collection, Mapping

from ..dicom.values import text
from .retries import Retries
from .source import MANY_TRIES, UNIQUE_KEYS, Declined, Level, Matches, Silent, Source

# PS3.4 C.6.2.1. Every other key is optional.
_REQUIRED = {"StudyDate", "StudyTime", "AccessionNumber", "PatientName", "PatientID", "StudyID", "Modality"}
_ENOUGH_FAILURES = 2  # of the optional keys of a level, after which they are no longer asked for


class Queries:
    def __init__(self, source: Source, retries: Retries) -> None:
        self._source, self._retries = source, retries
        self._failures: Counter[Level] = Counter()

    def find(
        self, level: Level, matching: Mapping[str, str], returned: Collection[str], most_tries: int = MANY_TRIES
    ) -> Matches:
        """As `Source.find`, without any match that belongs to another study or series than the one named."""
        required = [key for key in returned if key in _REQUIRED or key in UNIQUE_KEYS.values()]
        blame = 0
        if len(required) < len(returned) and self._failures[level] < _ENOUGH_FAILURES:
            try:
                matches = self._ask(level, matching, returned, most_tries=2)
            except Declined as error:
                blame = _ENOUGH_FAILURES if isinstance(error, Silent) else 1
            else:
                self._failures[level] = 0
                return matches
        matches = self._ask(level, matching, required, most_tries)
        self._failures[level] += blame  # only now is it known that the keys were at fault
        return matches

    def probe(self, is_range: bool = False, time: str = "") -> None:
        """Raises FetchError unless the archive answers a query that concerns no study, having a day long past."""
        day = {"StudyDate": "19010203-19010204" if is_range else "19010203"}
        self._ask("STUDY", day | ({"StudyTime": time} if time else {}), [], MANY_TRIES)

    def _ask(self, level: Level, matching: Mapping[str, str], returned: Collection[str], most_tries: int) -> Matches:
        matches = self._retries.call(lambda: self._source.find(level, matching, returned), most_tries)
        named = {key: uid for key, uid in matching.items() if key in UNIQUE_KEYS.values()}
        matches.found = {
            uid: match
            for uid, match in matches.found.items()
            if all(text(match, key) in (wanted, "") for key, wanted in named.items())
        }
        return matches
