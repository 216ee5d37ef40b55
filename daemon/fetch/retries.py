"""Trying again after trouble that may pass, with the doubling waits that delivery has."""

import time
from collections.abc import Callable
from typing import TypeVar

from ..observe.wording import duration
from .source import MANY_TRIES, Declined, FetchError, Unavailable

_FIRST_WAIT_S = 0.5
_LONGEST_PAUSE_S = 300  # that an archive may ask for, and still be waited for

_Result = TypeVar("_Result")


class Retries:
    """For all the requests to one archive."""

    def __init__(self, retry_max_s: float) -> None:
        self._retry_max_s, self._not_before = retry_max_s, 0.0
        self._has_answered = False  # until it has, a failure to connect is more likely a wrong setting than an outage

    def call(
        self, attempt: Callable[[], _Result], most_tries: int = MANY_TRIES, progress: Callable[[], int] = int
    ) -> _Result:
        """The first result of `attempt`. Raises its last FetchError, once that has had its `tries` in a row.

        `most_tries` is a lower limit for a Declined request, for a caller that has another way to ask. Whenever
        `progress` has grown, the count begins again. An archive that names its own pause is also given `retry_max_s`.
        """
        failures, waited_s, reached = 0, 0.0, progress()
        while True:
            time.sleep(max(self._not_before - time.monotonic(), 0))
            try:
                result = attempt()
            except FetchError as error:
                if progress() > reached:
                    failures, waited_s, reached = 0, 0.0, progress()
                failures, pause_s = failures + 1, error.retry_after_s
                if pause_s > _LONGEST_PAUSE_S:
                    fix = f"it asks to be left alone for {duration(pause_s)}"
                    raise Unavailable(error.reason, fix, retry_after_s=pause_s) from None
                self._has_answered |= not isinstance(error, Unavailable)
                self._not_before = time.monotonic() + pause_s
                tries = min(error.tries, most_tries) if isinstance(error, Declined) else error.tries
                if not self._has_answered or (failures >= tries and not (pause_s and waited_s < self._retry_max_s)):
                    raise
                wait_s = pause_s or min(_FIRST_WAIT_S * 2 ** (failures - 1), self._retry_max_s)
                self._not_before, waited_s = time.monotonic() + wait_s, waited_s + wait_s
            else:
                self._has_answered = True
                return result
