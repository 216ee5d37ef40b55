"""A filter item's plan as it is stored. The keys are part of the spool's format, whatever the fields are called."""

import json

from ..denoise.job import Settings
from ..route import Filtering


def encode_plan(plan: Filtering) -> str:
    settings = {
        "filter": plan.settings.filter,
        "method": plan.settings.method,
        "strength": plan.settings.strength,
        "database": plan.settings.database,
        "database_digest": plan.settings.database_digest,
        "series_description": plan.settings.series_description,
        "series_number": plan.settings.series_number,
        "series_number_offset": plan.settings.series_number_offset,
    }
    return json.dumps(
        {"settings": settings, "derived_to": plan.derived_to, "fallback_to": plan.fallback_to, "rule": plan.rule}
    )


def decode_plan(stored: str) -> Filtering:
    """Format 1 has no digest, no names and no rule."""
    plan = json.loads(stored)
    settings = plan["settings"]
    return Filtering(
        Settings(
            filter=settings["filter"],
            method=settings["method"],
            strength=settings["strength"],
            database=settings["database"],
            database_digest=settings.get("database_digest"),
            series_description=settings.get("series_description"),
            series_number=settings.get("series_number"),
            series_number_offset=settings.get("series_number_offset"),
        ),
        derived_to=tuple(plan["derived_to"]),
        fallback_to=tuple(plan["fallback_to"]),
        rule=plan.get("rule", ""),
    )
