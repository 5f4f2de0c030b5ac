"""Random numbers that depend on the seed, their purpose and global row numbers, never on ranks."""

from functools import lru_cache
from zlib import crc32

import numpy as np

from mpipca.arrays import Array


def stream(seed: int, purpose: str, *numbers: int) -> "np.random.Generator":
    """A generator that depends only on the seed, a purpose and some numbers."""
    return np.random.default_rng([seed, crc32(purpose.encode()), *numbers])


def uniform(seed: int, purpose: str, rows: Array, draw: int = 0) -> Array:
    """One number in (0, 1) for each row number, wherever and whenever it is asked for."""
    bits = _mix(_key(seed, purpose, draw) + rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15))
    return ((bits >> np.uint64(12)) + 0.5) * 2.0**-52


def normal(seed: int, purpose: str, places: Array, count: int, draw: int = 0) -> Array:
    """`count` rows with a standard normal number for each place, by Box and Muller's method."""
    cells = places * count + np.arange(count)[:, None]
    radii = np.sqrt(-2 * np.log(uniform(seed, purpose, 2 * cells, draw)))
    return radii * np.cos(2 * np.pi * uniform(seed, purpose, 2 * cells + 1, draw))


def stratified(seed: int, purpose: str, n: int, size: int, draw: int = 0) -> Array:
    """Distinct numbers below n in rising order, one from each of `size` equal strata."""
    if size >= n:
        return np.arange(n)
    strata = np.arange(size + 1)
    edges = strata * (n // size) + strata * (n % size) // size
    return edges[:-1] + (uniform(seed, purpose, strata[:-1], draw) * np.diff(edges)).astype(np.int64)


@lru_cache(64)
def _key(seed: int, purpose: str, draw: int) -> Array:
    key = np.array([seed], np.uint64)
    for part in (crc32(purpose.encode()), draw):
        key = _mix(key) + np.uint64(part)
    return _mix(key)


def _mix(bits: Array) -> Array:
    """The output function of the SplitMix64 generator."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))
