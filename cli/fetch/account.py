"""What became of each study that was asked for, in words."""

from collections import Counter
from dataclasses import dataclass, field

from quietscan.daemon.fetch.selection import Series
from quietscan.daemon.fetch.studies import Study

from ..terminal import counted, say


@dataclass(eq=False)
class Account:
    """Of one study, or of a name that led to none."""

    name: str
    study: Study | None = None
    taken: list[tuple[Series, int]] = field(default_factory=list)  # each with its number of images
    left: Counter[str] = field(default_factory=Counter)  # series, by reason
    failures: list[str] = field(default_factory=list)
    is_finished: bool = False
    is_named: bool = True  # and not just in the period
    note: str = "it has no CT or NM series"  # if there is nothing else to say

    @classmethod
    def of(cls, study: Study, is_named: bool = True) -> "Account":
        return cls(
            " ".join([study.accession or "-", str(study.day or "-"), study.uid or "-"]), study, is_named=is_named
        )

    def fail(self, reason: str) -> None:
        self.failures.append(reason)

    def show(self, verb: str, with_series: bool) -> None:
        parts = [f"{verb} {_amount(self.taken)}"] if self.taken else []
        parts += [f"left {count:,} series: {reason}" for reason, count in self.left.items()]
        parts += [f"FAILED: {reason}" for reason in dict.fromkeys(self.failures)]
        parts += [] if self.is_finished else ["NOT FINISHED"]
        say(f"{self.name}: {'; '.join(parts) or self.note}")
        for series, images in self.taken if with_series else ():
            size = counted(images, "image") if images else "an unknown number of images"
            say(f"  {series.modality} {series.uid} {series.description}".rstrip() + f": {size}")

    @property
    def is_trouble(self) -> bool:
        return bool(self.failures) or not self.is_finished

    @property
    def is_of_interest(self) -> bool:
        """Not so for the studies of other modalities that a period holds."""
        return bool(self.is_named or self.is_trouble or self.taken or self.left)


def summary(accounts: list[Account], verb: str) -> str:
    taken = [entry for account in accounts for entry in account.taken]
    kinds = Counter(_kind(account, verb) for account in accounts)
    studies = "1 study" if len(accounts) == 1 else f"{len(accounts):,} studies"
    tally = ", ".join(f"{count:,} {kind}" for kind, count in kinds.items())
    return f"{verb.capitalize()} {_amount(taken)}. Of {studies}: {tally}."


def _kind(account: Account, verb: str) -> str:
    if account.is_trouble:
        return "failed" if account.failures else "not finished"
    return verb.replace("would", "to") if account.taken else "with nothing to fetch"


def _amount(taken: list[tuple[Series, int]]) -> str:
    return f"{len(taken):,} series, {counted(sum(images for _, images in taken), 'image')}"
