"""How an image was acquired and reconstructed, wherever its SOP class records that."""

from collections import defaultdict

from pydicom import Dataset
from pydicom.dataelem import DataElement
from pydicom.tag import Tag

from .values import header_number, items, text

_NO_AGENT = ("", "-", "0", "N", "NO", "NON", "NONE", "NO CONTRAST", "NA", "N/A", "WITHOUT", "W/O", "NATIV", "NATIVE")


class Technique:
    """An object's attributes, from its functional groups and its top level alike.

    A classic image has Slice Thickness or Scan Options at its top level. An enhanced one has them in a shared or
    per-frame macro, and a legacy converted one may have them among its unassigned attributes.
    """

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self._macros: dict[int, list[Dataset]] = defaultdict(list)
        self._read: dict[str, list[str]] = {}  # the receiving thread asks for some many times, for each image
        shared = items(dataset, "SharedFunctionalGroupsSequence")
        for group in shared + items(dataset, "PerFrameFunctionalGroupsSequence"):
            for macro in macros_in(group):
                for tag in macro.keys():  # noqa: SIM118
                    self._macros[int(tag)].append(macro)

    def values(self, keyword: str) -> list[str]:
        """Each distinct value that the frames have, the first frame's first. The top level's comes last."""
        if keyword not in self._read:
            macros = self._macros.get(int(Tag(keyword)), ()) if self._macros else ()
            found = dict.fromkeys([text(holder, keyword) for holder in (*macros, self._dataset)])
            self._read[keyword] = [value for value in found if value]
        return self._read[keyword]

    def text(self, keyword: str) -> str:
        """The first frame's value; empty if there is none."""
        return next(iter(self.values(keyword)), "")

    def number(self, keyword: str) -> float | None:
        """The first frame's first value; None if it is absent or no number."""
        return header_number(self.text(keyword).partition("\\")[0])

    def words(self, *keywords: str) -> str:
        """Every frame's values, as `values.words` gives them, with a backslash between two."""
        return "\\".join(value for keyword in keywords for value in self.values(keyword)).upper().replace("_", " ")

    @property
    def has_contrast(self) -> bool:
        if self.words("ContrastBolusAgent") not in _NO_AGENT:
            return True
        administered = self.words("ContrastBolusAgentAdministered")
        return "YES" in administered if administered else bool(items(self._dataset, "ContrastBolusAgentSequence"))


def macros_in(group: Dataset) -> list[Dataset]:
    """The items of the sequences in one item of a functional groups sequence."""
    sequences = (element for element in group.values() if isinstance(element, DataElement) and element.VR == "SQ")
    return [macro for sequence in sequences for macro in sequence.value]
