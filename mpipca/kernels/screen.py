"""Centres rounded to 8 bits, as c/nearest.h takes them."""

import ctypes

import numpy as np

from mpipca.arrays import DOUBLE, LINE_BYTES, SINGLE, Array, aligned_zeros, spans
from mpipca.kernels.compiled import Kernels, address, fields

_PADDING = 16  # columns
_LARGEST_CODE = 127
_HALF_LENGTH = 216  # of codes; (216 + 2)(148 + 2) < 2**15, with rounding and the header's length for rows
_MOST_COLUMNS = 2**15  # with more, a row's float32 length could err by more than the screen allows
_SAFE_SIZES = 1e-100, 1e100  # of the largest coordinate, so that its square and its inverse's are normal
_PORTABLE_CENTRES = 16  # without an instruction for bytes, BLAS is faster for more centres than this
_PLACE_ERROR = 2**-11  # of a squared length: twice the header's constant of that name
_NEVER = 1e38  # the floor of the centres that pad the last vector
_PIECE_VALUES = 2**16


class Screen(ctypes.Structure):
    _fields_ = fields(
        count="integer",
        width="integer",
        **dict.fromkeys(("exact", "codes", "offsets", "squares", "steps", "sizes"), "pointer"),
        per_unit="double",
        roughness="double",
    )

    def __init__(self, centres: Array, kernels: Kernels) -> None:
        (k, d), lanes, unit = centres.shape, kernels.float_lanes, _largest(centres)
        count, width = -(-k // lanes) * lanes, -(-d // _PADDING) * _PADDING
        exact, codes = centres, np.zeros((count, width), np.int8)
        if (
            width > d
            or centres.dtype != DOUBLE
            or not centres.flags.c_contiguous
            or centres.ctypes.data % LINE_BYTES
        ):
            exact = aligned_zeros((k, width))
            exact[:, :d] = centres
        lengths, steps, errors = np.zeros((3, count))
        for part in spans(0, k, _PIECE_VALUES // d):
            codes[part], lengths[part], steps[part], errors[part] = _rounded(exact[part] / unit, kernels)
        roughness = max(errors.sum() / lengths.sum(), float(np.finfo(SINGLE).eps))
        floats = aligned_zeros((3, count), SINGLE)
        floats[:] = (1 - _PLACE_ERROR) * lengths**2, steps, np.maximum(lengths, errors / roughness)
        floats[0, k:] = _NEVER
        offsets = _offsets(codes, kernels)
        by_vector = aligned_zeros((count // lanes, width // 4, lanes), np.dtype(np.int32))
        by_vector[...] = codes.view(np.int32).reshape(-1, lanes, width // 4).transpose(0, 2, 1)
        self._arrays = exact, by_vector, offsets, *floats
        super().__init__(k, width, *map(address, self._arrays), 1 / unit, roughness)


def screen_of(centres: Array, kernels: Kernels) -> Screen | None:
    """None where the screen would fail or be slow."""
    k, d = centres.shape
    is_slow = kernels.name == "portable" and k > _PORTABLE_CENTRES
    is_safe = d <= _MOST_COLUMNS and _SAFE_SIZES[0] < _largest(centres) < _SAFE_SIZES[1]
    return Screen(centres, kernels) if is_safe and not is_slow else None


def _largest(centres: Array) -> float:
    return float(np.maximum(centres.max(), -centres.min()))


def _rounded(centres: Array, kernels: Kernels) -> tuple[Array, Array, Array, Array]:
    """The codes; and each centre's length, its step, and its distance from its rounded self."""
    steps = np.maximum(np.abs(centres).max(axis=1) / _LARGEST_CODE, np.finfo(DOUBLE).tiny)
    if kernels.has_half_lanes:
        longest = np.sqrt(_sums_of_halves(centres**2, kernels).max(axis=(1, 2)))
        steps = np.maximum(steps, longest / _HALF_LENGTH)
    codes = np.rint(centres / steps[:, None])
    errors = centres - codes * steps[:, None]
    return codes, np.sqrt(np.vecdot(centres, centres)), steps, np.sqrt(np.vecdot(errors, errors))


def _offsets(codes: Array, kernels: Kernels) -> Array:
    if not kernels.has_half_lanes:
        return (-kernels.row_zero * codes.sum(axis=1, dtype=np.int64)).astype(np.int32)
    sums = _sums_of_halves(codes.astype(SINGLE), kernels).swapaxes(0, 1)
    return -kernels.row_zero * sums.astype(np.int16, order="C")  # wraps around, as the sums do


def _sums_of_halves(values: Array, kernels: Kernels) -> Array:
    """By row, run and half."""
    run, rest = kernels.run_columns, -values.shape[1] % kernels.run_columns
    padded = np.pad(values, [(0, 0), (0, rest)]) if rest else values
    halves = np.eye(2, dtype=values.dtype)[np.arange(run) // 2 % 2]
    return (padded.reshape(-1, run) @ halves).reshape(len(values), -1, 2)
