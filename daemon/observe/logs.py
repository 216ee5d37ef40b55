"""One line for each event, as text or JSON. No caller passes a patient identifier."""

import json
import logging
import sys
import traceback
from datetime import UTC, datetime
from pathlib import Path

_logger = logging.getLogger("quietscan")


def printable(words: str) -> str:
    """Control characters spelled out, so that a peer's text can neither start a line nor steer a terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in words)


def info(event: str, **fields: object) -> None:
    _logger.info(event, extra={"fields": fields})


def warning(event: str, **fields: object) -> None:
    _logger.warning(event, extra={"fields": fields})


def error(event: str, **fields: object) -> None:
    _logger.error(event, extra={"fields": fields})


def unexpected(stage: str, exception: Exception) -> None:
    """Says where, and quotes the message only for the kinds that cannot hold a value from an image."""
    frames = traceback.extract_tb(exception.__traceback__)[-4:]
    where = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
    harmless = isinstance(exception, OSError) or type(exception).__module__ == "sqlite3"
    error(
        "unexpected error", stage=stage, kind=type(exception).__name__, at=where, detail=exception if harmless else ""
    )


def unless_peer_left(stage: str) -> None:
    """For a server's `handle_error`: logs the exception in hand, unless the client went away or fell silent."""
    exception = sys.exception()
    if isinstance(exception, Exception) and not isinstance(exception, ConnectionError | TimeoutError):
        unexpected(stage, exception)


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, fields = record.levelname.lower(), getattr(record, "fields", {})
        if self._as_json:
            return json.dumps({"time": time, "level": level, "event": record.msg, **fields}, default=str)
        pairs = (f"{key}={_quoted(str(value))}" for key, value in fields.items() if value != "")
        return printable(" ".join([time, level.upper(), record.msg, *pairs]))


def _quoted(value: str) -> str:
    return json.dumps(value, ensure_ascii=False) if set(value) & set(' "=') else value


def start_logging(log_format: str, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter(as_json=log_format == "json"))
    _logger.handlers = [handler]
    _logger.setLevel(level.upper())
    _logger.propagate = False
