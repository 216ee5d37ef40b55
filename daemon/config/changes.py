"""What differs between two configurations, key by key."""

from collections.abc import Iterator, Mapping

from .fields import Section
from .rules import Rule


def changes(old: object, new: object, key: str = "") -> Iterator[str]:
    """Such as "rules.ct.strength: medium to high". Lists and URLs, which may hold what is private, are only named."""
    before, after = _entries(old), _entries(new)
    if old == new:
        return
    if before is not None and after is not None and type(old) is type(new):
        for name in {**before, **after}:
            yield from changes(before.get(name), after.get(name), f"{key}.{name}" if key else name)
        if key == "rules" and [name for name in before if name in after] != [name for name in after if name in before]:
            yield "rules: reordered"
    elif old is None or new is None:
        yield f"{key}: {'added' if old is None else 'removed'}"
    elif all(isinstance(value, str | int | float) and "://" not in str(value) for value in (old, new)):
        yield f"{key}: {_written(old)} to {_written(new)}"
    else:
        yield f"{key}: changed"


def _entries(value: object) -> Mapping[str, object] | None:
    if isinstance(value, Section):
        return {name: getattr(value, name) for name in type(value).model_fields}
    if isinstance(value, tuple) and all(isinstance(entry, Rule) for entry in value):
        return {rule.name: rule for rule in value}
    return value if isinstance(value, dict) else None


def _written(value: object) -> str:
    return (
        str(value).lower() if isinstance(value, bool) else f"{value:.12g}" if isinstance(value, float) else str(value)
    )
