"""What the datasets share: indexing by batches, and an index that is cut into parts."""

import operator
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any, SupportsIndex

from torch.utils.data import Dataset

Transform = Callable[[Any], Any]


class BatchDataset(Dataset[Any], ABC):
    """Samples that lie in parts (folders or shards), numbered from the first part to the last.

    Subclasses keep what they know of each sample in arrays. A forked worker would copy the page of
    every Python object that it used, since using one changes its reference count.
    """

    def __init__(self, part_lengths: Iterable[int], transform: Transform | None) -> None:
        self.transform = transform
        self._part_starts = array("q", accumulate(part_lengths, initial=0))

    def __len__(self) -> int:
        return self._part_starts[-1]

    def __getitem__(self, index: SupportsIndex) -> Any:
        if self._overrides("__getitem__"):
            return self._read([self._place(index)])[0]
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Any]:
        """The samples, in one batched read. DataLoader and Subset call this by themselves."""
        # DataLoader would otherwise pass over the subclass's method in silence.
        if self._overrides("__getitem__") and not self._overrides("__getitems__"):
            return [self[index] for index in indices]
        return self._read([self._place(index) for index in indices])

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(BatchDataset, method)

    @abstractmethod
    def _read(self, places: list[tuple[int, int]]) -> list[Any]:
        """Each place is the number of a part, and of a sample within it."""

    def _place(self, index: SupportsIndex) -> tuple[int, int]:
        number, length = operator.index(index), len(self)
        if not -length <= number < length:
            raise IndexError(f"there is no sample {number} in a dataset of {length}")
        number %= length
        part = bisect_right(self._part_starts, number) - 1
        return part, number - self._part_starts[part]

    def _transformed(self, sample: object) -> Any:
        return sample if self.transform is None else self.transform(sample)
