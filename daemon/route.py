"""A pure function from an object's header and the rules to a plan: which filter, which destinations, and why."""

from collections.abc import Iterable
from dataclasses import dataclass

from .config.rules import CALLED, CALLING, Rule
from .denoise.eligibility import SkipReason, is_own_output
from .denoise.job import Settings
from .denoise.table import FILTERS
from .dicom.header import Header
from .dicom.values import texts


@dataclass(frozen=True)
class Origin:
    calling: str
    called: str
    destinations: frozenset[str] = frozenset()  # those that the sender itself is, by AE title and address


@dataclass(frozen=True)
class Filtering:
    settings: Settings
    derived_to: tuple[str, ...]
    fallback_to: tuple[str, ...]  # where the original goes after all if the filter gives no image
    rule: str = ""


@dataclass(frozen=True)
class Plan:
    rule: str | None
    original_to: tuple[str, ...]
    treatment: Filtering | SkipReason


def matches(rule: Rule, header: Header, origin: Origin) -> bool:
    titles = {CALLING: [origin.calling], CALLED: [origin.called]}
    return all(
        condition.holds(titles.get(condition.keyword) or texts(header.attributes, condition.keyword))
        for condition in rule.match
    )


def route(header: Header, origin: Origin, rules: Iterable[Rule], destinations: Iterable[str]) -> Plan:
    rule = next((rule for rule in rules if matches(rule, header, origin)), None)
    everywhere = tuple(dict.fromkeys(rule.to if rule and rule.to else destinations))
    onward = tuple(name for name in everywhere if name not in origin.destinations)
    if rule is None or rule.settings is None:
        reason = (
            SkipReason.OWN_OUTPUT
            if is_own_output(header.attributes)
            else SkipReason.NO_FILTER
            if rule
            else SkipReason.NO_RULE
        )
        return Plan(rule.name if rule else None, onward, reason)
    if skipped := FILTERS[rule.settings.filter].skip_reason(header):
        return Plan(rule.name, onward, skipped)
    now, fallback = (onward, ()) if rule.forward_original else ((), onward)
    derived_to = tuple(dict.fromkeys(rule.derived_to or everywhere))
    return Plan(rule.name, now, Filtering(rule.settings, derived_to, fallback, rule.name))
