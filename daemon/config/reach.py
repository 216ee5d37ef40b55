"""Which rules no object can reach. It reports only what it can prove, so it may miss one but raises no false alarm.

A rule is reachable if some object meets its conditions and fails a condition of each earlier rule. The search tries
the ways in which that could be, as claims that a value or range does or does not fit an attribute, and gives up a
way as soon as its claims contradict each other.
"""

import fnmatch
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from pydicom.datadict import dictionary_VM

from ..dicom.values import header_number
from .rules import AGE, NO_ATTRIBUTES, Choice, Range, Rule, fits, folded

_MAX_STEPS = 200
_MAX_TOGETHER = 20  # of the earlier rules, only the nearest are tried in combination


class _Claim(NamedTuple):
    keyword: str
    choice: Choice
    fits: bool


_Way = tuple[_Claim, ...]


def hidden_by(rule: Rule, earlier: Sequence[Rule]) -> list[Rule] | None:
    """None if the rule may be reached. Else earlier rules that between them take all that it matches."""
    if not _is_reachable(rule, []):
        return []
    if alone := next((other for other in earlier if not _is_reachable(rule, [other])), None):
        return [alone]
    needed = list(earlier[-_MAX_TOGETHER:])
    if _is_reachable(rule, needed):
        return None
    for candidate in needed[::-1]:
        if not _is_reachable(rule, others := [other for other in needed if other is not candidate]):
            needed = others
    return needed


def _is_reachable(rule: Rule, earlier: Sequence[Rule]) -> bool:
    """Each demand is a choice of ways. The one with the fewest left comes next, so a dead end shows early."""
    open_ways: list[tuple[_Way, list[list[_Way]]]] = [((), [*_ways_to_match(rule), *map(_ways_to_miss, earlier)])]
    for _ in range(_MAX_STEPS):
        if not open_ways:
            return False
        claims, demands = open_ways.pop()
        made = set(claims)
        unmet = [ways for ways in demands if not any(map(made.issuperset, ways))]
        if not unmet:
            break
        ways, *rest = sorted(([way for way in ways if _is_possible(claims, way)] for ways in unmet), key=len)
        open_ways += [(claims + way, rest) for way in ways]
    return True


def _ways_to_match(rule: Rule) -> Iterator[list[_Way]]:
    for condition in rule.match:
        yield [tuple(_Claim(condition.keyword, choice, False) for choice in condition.excluded)]
        if condition.wanted:
            yield [(_Claim(condition.keyword, choice, True),) for choice in condition.wanted]


def _ways_to_miss(rule: Rule) -> list[_Way]:
    ways: list[_Way] = []
    for condition in rule.match:
        ways += [(_Claim(condition.keyword, choice, True),) for choice in condition.excluded]
        if condition.wanted:
            ways.append(tuple(_Claim(condition.keyword, choice, False) for choice in condition.wanted))
    return ways


def _is_possible(claims: _Way, more: _Way) -> bool:
    for keyword in {claim.keyword for claim in more}:
        about = [claim for claim in claims + more if claim.keyword == keyword]
        fitting = ["*", *(claim.choice for claim in about if claim.fits)]
        unfitting = [claim.choice for claim in about if not claim.fits]
        if any(_is_covered(choice, unfitting) for choice in fitting):
            return False
        has_one_value = keyword in NO_ATTRIBUTES or dictionary_VM(keyword) == "1"
        # An age's patterns go by its text, and its ranges by its years, so neither says anything of the other.
        pairs = ((one, other) for one in fitting for other in fitting if keyword != AGE or type(one) is type(other))
        if has_one_value and any(_are_apart(*pair) for pair in pairs):
            return False
    return True


def _is_literal(choice: Choice) -> bool:
    return isinstance(choice, str) and not set(choice) & set("*?\\")


def _is_covered(choice: Choice, others: Sequence[Choice]) -> bool:
    """Whether one of the others fits whatever this choice fits."""
    if not isinstance(choice, str):
        return "*" in others or _is_within(choice, [other for other in others if not isinstance(other, str)])
    if _is_literal(choice) and header_number(choice) is not None and any(fits(other, [choice]) for other in others):
        return True
    return any(_pattern_covers(other, choice) for other in others if isinstance(other, str))


@cache
def _pattern_covers(wider: str, narrower: str) -> bool:
    """Read as text, the narrower one's `*` must be taken by a `*`, and its `?` by either wildcard."""
    return fnmatch.fnmatchcase(folded(narrower), folded(wider).replace("[", "[[]").replace("?", "[!*]"))


def _is_within(inner: Range, ranges: Sequence[Range]) -> bool:
    reached = inner[0]
    for lowest, highest in sorted(ranges):
        if lowest <= reached <= highest:
            if highest >= inner[1]:
                return True
            reached = highest
    return False


@cache
def _are_apart(one: Choice, other: Choice) -> bool:
    """Whether no single value fits both."""
    if isinstance(one, str):
        return _is_literal(one) and not fits(other, [one])
    return not isinstance(other, str) and one[1] < other[0]
