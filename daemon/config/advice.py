"""What is valid in a configuration but unlikely to be meant."""

from collections.abc import Iterator
from functools import cache

from pydicom.config import RAISE
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import validate_value

from ..denoise import ct
from ..dicom.modalities import MODALITIES
from .peers import WebDestination
from .reach import hidden_by
from .rules import CALLED, CALLING, PLANE, fits, folded
from .schema import Config

_MEANT = {"pet": "PT", "spect": "NM", "mri": "MR", "cat": "CT", "cta": "CT", "cbct": "CT"}
_FORMS = {
    "AE": "up to 16 ASCII characters",
    "AS": "an age such as 007Y; write a range of years as {max: 17}",
    "CS": "up to 16 letters, digits, spaces and underscores, with a backslash between values",
    "DA": "a date such as 20270131",
    "DT": "a date and time such as 20270131143000",
    "LO": "up to 64 characters",
    "SH": "up to 16 characters",
    "TM": "a time such as 143000",
    "UI": "a UID of digits and dots",
}


def warnings_about(config: Config) -> list[str]:
    return [
        *_unreachable_rules(config),
        *_modalities_that_do_not_exist(config),
        *_invalid_values(config),
        *_callers_that_are_not_admitted(config),
        *_pilots_that_get_everything(config),
        *_identities_that_cannot_store(config),
        *_names_like_the_sources(config),
        *_weak_methods(config),
    ]


def _unreachable_rules(config: Config) -> Iterator[str]:
    for index, rule in enumerate(config.rules):
        earlier = hidden_by(rule, config.rules[:index])
        if earlier:
            names = " or ".join(f'"{other.name}"' for other in earlier)
            fix = f'move it above "{earlier[0].name}", or remove it'
            yield f'rule "{rule.name}" is unreachable: whatever it matches goes to rule {names} first; {fix}'
        elif earlier is not None:
            yield f'rule "{rule.name}" is unreachable: its conditions contradict each other'


def _modalities_that_do_not_exist(config: Config) -> Iterator[str]:
    for rule in config.rules:
        choices = (one for entry in rule.match if entry.keyword == "Modality" for one in entry.wanted + entry.excluded)
        for choice in choices:
            if not any(fits(choice, [modality]) for modality in (*MODALITIES, "")):
                meant = _MEANT.get(folded(str(choice)))
                fix = (
                    f'did you mean "{meant}"?' if meant else "use terms such as CT and NM, and list several as [CT, NM]"
                )
                yield f'rule "{rule.name}": Modality "{choice}" cannot match, since DICOM has no such modality; {fix}'


def _invalid_values(config: Config) -> Iterator[str]:
    """Only a header that breaks the standard could have one."""
    for rule in config.rules:
        for entry in (one for one in rule.match if one.keyword not in (PLANE, "Modality")):
            vr = "AE" if entry.keyword in (CALLING, CALLED) else dictionary_VR(entry.keyword)
            for choice in entry.wanted + entry.excluded:
                if vr in _FORMS and isinstance(choice, str) and not _may_be_valid(choice, vr):
                    opening = f'rule "{rule.name}": {entry.keyword} "{choice}" cannot match a valid value'
                    yield f"{opening}, which is {_FORMS[vr]}"


def _may_be_valid(pattern: str, vr: str) -> bool:
    try:
        for value in pattern.upper().split("\\") if set(pattern).isdisjoint("*?") else ():
            validate_value(vr, value.strip(), RAISE)
    except ValueError:
        return False
    return not (vr in ("DA", "TM") and "-" in pattern)  # pydicom allows a query's ranges


def _callers_that_are_not_admitted(config: Config) -> Iterator[str]:
    """What is fetched over DICOMweb comes under its archive's title, which needs no entry in `senders`."""
    titles = [sender.ae_title for sender in config.senders or ()] or ["*"]
    titles += [one.ae_title or name for name, one in config.destinations.items() if isinstance(one, WebDestination)]
    for rule in config.rules:
        for choice in (one for entry in rule.match if entry.keyword == CALLING for one in entry.wanted):
            is_title = isinstance(choice, str) and _may_be_valid(choice, "AE")
            if is_title and not any(_overlap(folded(str(choice)), folded(title)) for title in titles):
                yield (
                    f'rule "{rule.name}": CallingAETitle "{choice}" cannot match, since senders admits no such title; '
                    "add it there, or match on StationName if its images come through the PACS"
                )


def _overlap(one: str, other: str) -> bool:
    """Whether some text fits both patterns."""

    @cache
    def rests_do(i: int, j: int) -> bool:
        a, b = one[i : i + 1], other[j : j + 1]
        if "*" in (a, b):
            return (bool(a) and rests_do(i + 1, j)) or (bool(b) and rests_do(i, j + 1))
        return (a == b or "?" in (a, b)) and rests_do(i + 1, j + 1) if a and b else a == b

    return len(one + other) < 200 and rests_do(0, 0)


def _pilots_that_get_everything(config: Config) -> Iterator[str]:
    """A destination that rules name only in `derived_to` is hardly meant to be one of "every destination"."""
    for_derived = {name for rule in config.rules for name in rule.derived_to or () if name in config.destinations}
    for name in sorted(for_derived - {name for rule in config.rules for name in rule.to or ()}):
        opening = f'destination "{name}" is named only in derived_to, but also gets'
        for rule in config.rules:
            if not rule.to:
                yield f'{opening} the originals of rule "{rule.name}"; give that rule a `to`'


def _names_like_the_sources(config: Config) -> Iterator[str]:
    for rule in config.rules:
        if not rule.series_description:
            continue
        strength = rule.strength if rule.has_strength else ""
        added = rule.series_description.format(description="", label="denoised", strength=strength)
        sources = (name for entry in rule.match if entry.keyword == "SeriesDescription" for name in entry.wanted)
        is_bare = "{description}" in rule.series_description and not any(map(str.isalnum, added))
        if is_bare or any(folded(str(name)) == folded(rule.series_description) for name in sources):
            yield (
                f'rule "{rule.name}" names derived series just like their sources, so a reader may take one for the '
                "other; add {label} to its series_description"
            )


def _identities_that_cannot_store(config: Config) -> Iterator[str]:
    titles = [sender.ae_title for sender in config.senders or ()]
    for name, destination in config.destinations.items():
        for title in (identity.ae_title for identity in destination.sends_from):
            if titles and not any(_overlap(folded(ours), folded(title)) for ours in titles):
                yield (
                    f'destination "{name}" sends from {title}, which is not in senders; '
                    "it may bring commitment reports, but not images"
                )


def _weak_methods(config: Config) -> Iterator[str]:
    for rule in config.rules:
        if rule.filter != ct.ADAPTER.name:
            continue
        if rule.method == "paper":
            yield (
                f'rule "{rule.name}": method: paper weakens fine findings, such as micronodules and fissures; '
                "send the originals to the same readers, or use adaptive"
            )
        elif rule.database and ct.patch_database(str(rule.database), rule.method).is_network:
            yield (
                f'rule "{rule.name}": {rule.database} holds the neural network of an earlier release, not patches; '
                "make it again with `quietscan database build`, or remove `database`"
            )
