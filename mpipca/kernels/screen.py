"""Centres rounded to 8 bits, as c/nearest.h takes them."""

import ctypes

import numpy as np

from mpipca.arrays import DOUBLE, LINE_BYTES, SINGLE, Array, aligned_zeros
from mpipca.kernels.bounds import Moves
from mpipca.kernels.compiled import Kernels, address, addresses, doubles, integers

_PADDING = 16  # columns
_MOST_COLUMNS = 2**15  # with more, a row's float32 length could err by more than the screen allows
_SAFE_SQUARES = 1e-200, 1e200  # of the longest centre, the unit, so that they and their inverses are normal
_PORTABLE_CENTRES = 16  # without an instruction for bytes, BLAS is faster for more centres than this
_PLACE_ERROR = 2**-11  # of a squared length: twice the header's constant of that name
_NEVER = 1e38  # the floor of the centres that pad the last vector


class ScreenResults(ctypes.Structure):
    """Where the kernel puts each row's results. See c/nearest.h."""

    _fields_ = addresses("labels", "distances", "clearances", "sums")

    def __init__(self, labels: Array, distances: Array, clearances: Array | None, sums: Array | None) -> None:
        self._arrays = labels, distances, clearances, sums
        super().__init__(*map(address, self._arrays))


class Screen(ctypes.Structure):
    """The centres in 8 bits, with the bounds on their error by which the kernel rules most of them out."""

    _fields_ = integers("count", "width")
    _fields_ += addresses("exact", "labels", "codes", "offsets", "squares", "steps", "sizes")
    _fields_ += doubles("per_unit", "roughness") + integers("movers") + doubles("longest_move", "drift")

    def __init__(self, centres: Array, squares: Array, moves: Moves, kernels: Kernels) -> None:
        k, d = centres.shape
        lanes = kernels.float_lanes
        unit = np.sqrt(squares.max())
        count = -(-k // lanes) * lanes
        width = -(-d // _PADDING) * _PADDING
        exact = _padded_centres(centres, width)
        codes = aligned_zeros((count, width), np.dtype(np.int8))
        offsets = aligned_zeros((-(-width // kernels.run_columns), count), np.dtype(np.int32))
        floors, steps, sizes = aligned_zeros((3, count), SINGLE)
        self._arrays = exact, moves.labels, codes, offsets, floors, steps, sizes
        super().__init__(k, width, *map(address, self._arrays), 1 / unit)
        self.movers = moves.movers(lanes)
        self.longest_move, self.drift = moves.lengths[[0, self.movers]]
        lengths = np.sqrt(squares[moves.labels]) / unit
        errors = np.empty(k, SINGLE)
        kernels.call("round_centres", self, np.empty(width, SINGLE), np.empty(width, np.uint8), steps, errors)
        self.roughness = max(errors.sum() / lengths.sum(), float(np.finfo(SINGLE).eps))
        sizes[:k] = np.maximum(lengths, errors / self.roughness)
        floors[:k] = (1 - _PLACE_ERROR) * lengths**2
        floors[k:] = _NEVER


def screen_of(centres: Array, squares: Array, moves: Moves, kernels: Kernels) -> Screen | None:
    """The screen of centres with these squared lengths, or None where it would fail or be slow."""
    is_slow = kernels.name == "portable" and len(centres) > _PORTABLE_CENTRES
    is_safe = centres.shape[1] <= _MOST_COLUMNS and _SAFE_SQUARES[0] < squares.max() < _SAFE_SQUARES[1]
    return Screen(centres, squares, moves, kernels) if is_safe and not is_slow else None


def _padded_centres(centres: Array, width: int) -> Array:
    """The centres in float64, padded to this width. They are copied only if need be."""
    is_plain = centres.dtype == DOUBLE and centres.flags.c_contiguous and centres.shape[1] == width
    if is_plain and not centres.ctypes.data % LINE_BYTES:
        return centres
    padded = aligned_zeros((len(centres), width))
    padded[:, : centres.shape[1]] = centres
    return padded
