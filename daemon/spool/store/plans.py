"""Plans and settings as they are stored. The names of their fields are part of the spool's format."""

import json
from functools import lru_cache

from ...denoise.job import Settings
from ...route import Filtering


@lru_cache(maxsize=64)
def encode_plan(plan: Filtering) -> str:
    return json.dumps(vars(plan) | {"settings": vars(plan.settings)})


@lru_cache(maxsize=64)
def decode_plan(stored: str) -> Filtering:
    plan = json.loads(stored)
    return Filtering(Settings(**plan["settings"]), tuple(plan["derived_to"]), tuple(plan["fallback_to"]), plan["rule"])


@lru_cache(maxsize=64)
def decode_settings(stored: str) -> Settings:
    return Settings(**json.loads(stored))
