"""The share of their contrast that findings keep through a filter. One measure for CT and NM."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, special


@dataclass(frozen=True)
class Kept:
    """Each finding's contrast before a filter and after it. Add these to pool slices."""

    before: tuple[float, ...] = ()
    after: tuple[float, ...] = ()

    def __add__(self, other: "Kept") -> "Kept":
        return Kept(self.before + other.before, self.after + other.after)

    @property
    def count(self) -> int:
        return len(self.before)

    @property
    def share(self) -> float:
        """Of all the findings together. NaN if there are none."""
        return sum(self.after) / sum(self.before) if sum(self.before) else np.nan

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `share`, from the spread between findings. NaN if there are fewer than two."""
        if self.count < 2 or not sum(self.before):
            return np.nan, np.nan
        spread = np.std(np.subtract(self.after, np.multiply(self.share, self.before)), ddof=1)
        margin = float(special.stdtrit(self.count - 1, 0.975) * spread * self.count**0.5 / abs(sum(self.before)))
        return self.share - margin, self.share + margin

    def quantile(self, level: float) -> float:
        """Of the findings' own shares: 0.1 gives what all but the worst tenth keep. NaN if there are none."""
        return float(np.quantile(np.divide(self.after, self.before), np.clip(level, 0, 1))) if self.count else np.nan

    def quantile_interval(self, level: float) -> tuple[float, float]:
        """The 95% interval of `quantile`, from the binomial error of its rank."""
        margin = 1.96 * (level * (1 - level) / max(self.count, 1)) ** 0.5
        return self.quantile(level - margin), self.quantile(level + margin)


def kept(
    added: NDArray[Any], response: NDArray[Any], weights: NDArray[Any] | None = None, labels: NDArray[Any] | None = None
) -> Kept:
    """`response` is the filtered image with the findings `added`, less the filtered image without them.

    A finding's contrast is its sum with these `weights`: by default, over its pixels above half height. With `added`
    as the weights, the share is the least-squares scale of the response. Findings are the connected parts of the
    weights, unless `labels` numbers them from 1.
    """
    weights = np.abs(added) > np.abs(added).max() / 2 if weights is None else weights
    labels = ndimage.label(weights, np.ones((3,) * weights.ndim))[0] if labels is None else labels
    used = (labels > 0) & (weights != 0)
    finding = np.unique(labels[used], return_inverse=True)[1]
    before, after = (np.bincount(finding, image[used] * weights[used].astype(float)) for image in (added, response))
    return Kept(tuple(before.tolist()), tuple(after.tolist()))
