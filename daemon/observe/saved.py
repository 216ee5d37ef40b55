"""The small JSON files in the spool through which the verdict outlasts a restart. They need no working database."""

import json
from pathlib import Path
from typing import Any


def read_saved(path: Path, version: int) -> Any:
    """Raises OSError, ValueError, LookupError or TypeError if it is missing, damaged or of another version."""
    saved = json.loads(path.read_bytes())
    if saved["version"] != version:
        raise ValueError(f"{path} is not of version {version}")
    return saved


def write_saved(path: Path, version: int, **content: object) -> None:
    """Whole or not at all, and for this user alone."""
    draft = path.with_suffix(".new")
    draft.touch(0o600)
    draft.write_text(json.dumps({"version": version, **content}))
    draft.replace(path)
