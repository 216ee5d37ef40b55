"""A pure function from an object's header and the rules to a plan: which filter, which destinations, and why.

The plan is for that object alone. `spool.derived.decisions` holds an image to the decision for its series.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from .config.rules import CALLED, CALLING, PLANE, SENDER, Condition, Rule
from .denoise.eligibility import SkipReason, is_own_output
from .denoise.job import Settings
from .denoise.table import FILTERS, filter_for
from .dicom.header import Header
from .dicom.technique import with_first_items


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
    is_eligible: bool = False  # a filter could take it under some rule, if only one with `filter_measurements`
    goes_by_sender: bool = False  # the rules might treat it otherwise if another sender had brought it


def matches(rule: Rule, header: Header, origin: Origin) -> bool:
    def holds(condition: Condition) -> bool:
        if condition.keyword in (CALLING, CALLED):
            return condition.holds([origin.calling if condition.keyword == CALLING else origin.called])
        has_groups = condition.keyword == PLANE and "ImageOrientationPatient" not in header.attributes
        return condition.holds(*condition.read(with_first_items(header) if has_groups else header.attributes))

    return all(map(holds, rule.match))


def route(header: Header, origin: Origin, rules: Sequence[Rule], destinations: Collection[str]) -> Plan:
    def named(names: Collection[str]) -> tuple[str, ...]:
        """If the sender is no destination, the name `sender` stays, and the items for it are held."""
        sender = sorted(origin.destinations) if origin.destinations and SENDER not in destinations else [SENDER]
        return tuple(dict.fromkeys(one for name in names for one in (sender if name == SENDER else [name])))

    rule = next((rule for rule in rules if matches(rule, header, origin)), None)
    to = rule.to if rule and rule.to else tuple(destinations)
    onward = tuple(name for name in named(to) if name not in origin.destinations)
    if rule is None or rule.settings is None:
        reason = SkipReason.NO_FILTER if rule else SkipReason.NO_RULE
        reason = SkipReason.OWN_OUTPUT if is_own_output(header.attributes) else reason
        return Plan(rule.name if rule else None, onward, reason, _is_eligible(header))
    if (skipped := FILTERS[rule.settings.filter].skip_reason(header)) and skipped not in rule.settings.despite:
        is_eligible = _is_eligible(header) if skipped is SkipReason.OTHER_CLASS else skipped is SkipReason.MEASUREMENT
        return Plan(rule.name, onward, skipped, is_eligible)
    now, fallback = (onward, ()) if rule.forward_original else ((), onward)
    derived_to, tried = rule.derived_to or to, rules[: rules.index(rule) + 1]
    by_sender = SENDER in derived_to or any(entry.keyword == CALLING for one in tried for entry in one.match)
    return Plan(rule.name, now, Filtering(rule.settings, named(derived_to), fallback, rule.name), True, by_sender)


def _is_eligible(header: Header) -> bool:
    name = filter_for(header.attributes)
    return name is not None and FILTERS[name].skip_reason(header) in (None, SkipReason.MEASUREMENT)
