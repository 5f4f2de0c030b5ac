"""Bounds that spare a row most of its search in Lloyd's next step, after Hamerly (2010).

A row's clearance is a distance within which its own centre is the only one. When the centres move, it shrinks
by the longest move. A few centres nearly always move far, which would leave no row any clearance. So these,
the movers, are searched for each row, and the clearance shrinks by the longest of the other moves.
"""

from dataclasses import dataclass

import numpy as np

from mpipca.arrays import Array, Index, Span, cached_pieces, norms

_BYTES_PER_ROW = 12  # a label and a clearance
_MOVER_SHARE = 1 / 8  # of the centres; half or twice as many are no faster
_LENGTHENED = 1 + 1e-9  # covers the rounding of a move, and of the clearance that it is taken from


@dataclass(frozen=True)
class Moves:
    """How far the centres have moved since the clearances were found."""

    labels: Array  # of the centres, the farthest first
    lengths: Array  # in that order

    @classmethod
    def none(cls, k: int) -> "Moves":
        return cls(np.arange(k), np.zeros(k))

    def movers(self, lanes: int) -> int:
        """How many of the first centres are movers: a multiple of the `lanes` of the processor's vectors."""
        return round(_MOVER_SHARE * len(self.labels) / lanes) * lanes


class Bounds:
    """The label and the clearance of each row in a range. Every step must visit all rows, or forget them."""

    def __init__(self, rows: Span, centres: Array) -> None:
        self._first, stop = rows
        self._labels = np.full(stop - self._first, -1, np.int32)
        self._clearances = np.zeros(len(self._labels))
        self._centres = centres.copy()

    @staticmethod
    def memory(rows: int, k: int, d: int) -> int:
        """The bytes of the bounds of so many rows, for centres (k, d)."""
        return _BYTES_PER_ROW * rows + 8 * k * d

    def follow(self, centres: Array) -> Moves:
        """Begin a step with these centres (k, d). Returns how they have moved since the last."""
        parts = cached_pieces(centres)
        lengths = np.concatenate([norms(centres[part] - self._centres[part]) for part in parts])
        lengths = np.nan_to_num(lengths, nan=np.inf, posinf=np.inf) * _LENGTHENED
        self._centres[...] = centres
        labels = np.argsort(-lengths)
        return Moves(labels, lengths[labels])

    def recall(self, rows: Array) -> tuple[Array, Array]:
        """The labels of some rising rows, -1 where there is none, and their clearances."""
        labels = np.full(len(rows), -1, np.int64)
        clearances = np.zeros(len(rows))
        own, places = self._places_of(rows)
        labels[own] = self._labels[places]
        clearances[own] = self._clearances[places]
        return labels, clearances

    def keep(self, rows: Array, labels: Array, clearances: Array) -> None:
        """Store the labels and the clearances of some rising rows."""
        own, places = self._places_of(rows)
        self._labels[places] = labels[own]
        self._clearances[places] = clearances[own]

    def forget(self, rows: Array) -> None:
        """Have some rising rows searched in full at the next step."""
        self._labels[self._places_of(rows)[1]] = -1

    def _places_of(self, rows: Array) -> tuple[slice, Index]:
        """Which of the rows are in the range, and where. A resumed pass may bring other ranks' rows."""
        own = slice(*rows.searchsorted([self._first, self._first + len(self._labels)]))
        places = rows[own] - self._first
        is_run = len(places) and places[-1] - places[0] + 1 == len(places)
        return own, slice(places[0], places[-1] + 1) if is_run else places
