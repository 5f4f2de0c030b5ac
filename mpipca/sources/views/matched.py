"""Other people's genotypes or dosages, as a model counts them."""

import numpy as np

from mpipca.arrays import SINGLE, Index, Matrix, as_dense
from mpipca.kernels.values.genotypes import Genotypes
from mpipca.labels.allele_matching import ABSENT, Match
from mpipca.labels.features import Features
from mpipca.sources.base import Cell, Source
from mpipca.sources.views.rearranged import View


class Matched(View):
    """The model's variants in its order, each counting its allele. An absent one holds only gaps."""

    def __init__(self, inner: Source, match: Match, like: Features) -> None:
        super().__init__(inner, is_cheap=False, chunk_columns=None, density=None)
        self._match = match
        self.features = like
        self.dtype = np.result_type(inner.dtype, SINGLE)

    def read(self, rows: Index, columns: Index | None = None) -> Matrix:
        own = slice(None) if columns is None else columns
        places = self._match.places[own]
        is_swapped = self._match.is_swapped[own]
        is_absent = places == ABSENT
        stand_in = places.max(initial=0)  # for the absent ones, so that nothing more is read
        distinct, order = np.unique(np.where(is_absent, stand_in, places), return_inverse=True)
        found = self._inner.read(rows, distinct)
        if isinstance(found, Genotypes):
            return found[:, order].recounted(is_swapped, is_absent)
        dosages = as_dense(found)[:, order].astype(self.dtype)
        return np.where(is_absent, np.nan, np.where(is_swapped, 2 - dosages, dosages))

    def cell(self, row: int, column: int) -> Cell:
        return self._inner.cell(row, int(self._match.places[column]))
