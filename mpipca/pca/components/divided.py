"""A fit's components, while they are divided among the ranks by features."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from mpipca.arrays import Array, Shape, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.divided import Vectors
from mpipca.engine.summaries import Summed
from mpipca.models.pca import PCAModel
from mpipca.storage.rows import RowWriter

# A function of the components' entries for some features, one row each; and of those features' numbers.
OfEntries = Callable[[Array, Array], State]


class DividedComponents(Protocol):
    """A model's arrays over the features, such as its components, while each rank holds a part.

    All methods are collective.
    """

    @property
    def data(self) -> Dataset: ...

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of one feature's entry in each array, by the array's name."""

    @property
    def n_kept(self) -> int:
        """The number of features that are not masked."""

    def total(self, function: OfEntries, kind: type[Summed], **shapes: Shape) -> State:
        """A function's arrays of these shapes, summed over all features. The `kind` may be `Greatest` too."""

    def write(self, writer: RowWriter) -> None:
        """Write each feature's entries as a row."""

    def completed(self, outline: PCAModel) -> PCAModel:
        """The model with all of these arrays, on every rank."""


@dataclass(frozen=True)
class ComponentsByRows:
    """The `DividedComponents` of a fit by rows. Its vectors (k, kept) cover the unmasked features."""

    data: Dataset
    vectors: Vectors

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"components": (len(self.vectors),)}

    @property
    def n_kept(self) -> int:
        return self.vectors.length

    def total(self, function: OfEntries, kind: type[Summed], **shapes: Shape) -> State:
        summary = kind(self.data.workload, lambda _: {}, **shapes)
        if self.vectors.local.size:
            summary.merge(function(self.vectors.local.T, self._numbers[self.vectors.features]))
        summary.combine(self.vectors.group)
        return summary.state

    def write(self, writer: RowWriter) -> None:
        """Write this rank's features, with the masked ones before them. The last rank adds those after."""
        own, count = self.vectors.features, self.data.preparation.features.count
        numbers = self._numbers
        edges = np.concatenate([[0], numbers[:-1] + 1, [count]])
        if own.stop > own.start:
            span = int(edges[own.start]), int(edges[own.stop])
            writer.write(span, numbers[own], {"components": self.vectors.local.T})
        writer.drain()

    def completed(self, outline: PCAModel) -> PCAModel:
        return replace(outline, components=self.data.preparation.gaps.expanded(self.vectors.gathered()))

    @cached_property
    def _numbers(self) -> Array:
        """The numbers of the features that the vectors cover."""
        return self.data.preparation.gaps.kept(np.arange(self.data.preparation.features.count))
