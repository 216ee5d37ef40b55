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
    }
    return json.dumps({"settings": settings, "derived_to": plan.derived_to, "fallback_to": plan.fallback_to})


def decode_plan(stored: str) -> Filtering:
    plan = json.loads(stored)
    settings = plan["settings"]
    return Filtering(
        Settings(
            filter=settings["filter"],
            method=settings["method"],
            strength=settings["strength"],
            database=settings["database"],
            database_digest=settings.get("database_digest"),  # format 1 has none
        ),
        derived_to=tuple(plan["derived_to"]),
        fallback_to=tuple(plan["fallback_to"]),
    )
