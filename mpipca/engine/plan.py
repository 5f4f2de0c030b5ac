"""The memory plan and the cost model: pure functions of a job's shape and resources."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, DType
from mpipca.errors import require
from mpipca.units import MIB, format_size

# Rates of one core. Only their ratios decide anything; docs/scaling.md checks them against runs.
FLOPS = {SINGLE: 100e9, DOUBLE: 50e9}
SPARSE_FLOPS = 6e9
CACHED_BYTES_PER_SECOND = 8e9
SLOW_BYTES_PER_SECOND = 0.4e9  # from a disk, or through a decompressor
NETWORK_BYTES_PER_SECOND = 2e9
NETWORK_LATENCY = 20e-6

_WINDOW_BYTES = 8 * MIB
_SPARSE_VALUE_BYTES = 32  # a value, its index, and the copies that shifting makes
_THREAD_COPY_BYTES = 64 * MIB  # a larger summary is shared by BLAS threads, not copied for each thread
_LARGE_VALUES = 2**24


@dataclass(frozen=True)
class Demand:
    """What one thread needs for a pass."""

    rows: int  # per block, at best
    held: int = 0  # bytes of its summary and of scratch that does not grow with the block
    per_row: int = 0  # bytes of scratch, besides the row itself
    least_rows: int = 16


@dataclass(frozen=True)
class Plan:
    mode: str
    passes: int
    seconds: float
    message: int
    memory: int  # per rank, without the cache
    window_rows: int
    workers: int  # threads over blocks; with one, the threads are BLAS's
    cache: int
    flops: float  # of one pass over all rows
    reason: str = ""

    def summary(self, job: "Job") -> dict[str, Any]:
        return {
            "n_samples": job.n_rows,
            "n_features": job.n_features,
            "ranks": job.ranks,
            "threads": job.threads,
            "precision": job.dtype.name,
            "mode": self.mode,
            "reason": self.reason,
            "passes": self.passes,
            "memory_per_rank_bytes": self.memory + self.cache,
            "message_bytes": self.message,
            "window_rows": self.window_rows,
        }


@dataclass(frozen=True)
class Job:
    n_rows: int
    n_features: int
    ranks: int
    threads: int
    memory: int
    row_bytes: float  # of a row as it is read
    dtype: DType = DOUBLE  # of the products
    density: float | None = None
    chunk_rows: int = 1
    needs_decoding: bool = False
    page_cache: float = np.inf
    block_rows: int | None = None

    @property
    def slab_rows(self) -> int:
        return -(-self.n_rows // self.ranks)

    def rows_in(self, size: int, least: int = 16) -> int:
        """Rows per block for blocks of about this many bytes; sparse blocks are whole windows."""
        if self.density is not None:
            return max(least, int(2 * _WINDOW_BYTES / max(self.row_bytes, 16)))
        fitting = max(least, size // (self.n_features * self.dtype.itemsize))
        return 1 << (fitting.bit_length() - 1)

    def product_seconds(self, columns: float, dtype: DType | None = None) -> float:
        """The time to multiply every row by this many columns."""
        flops = 2 * self.slab_rows * self.n_features * columns / self.threads
        return (
            flops / FLOPS[dtype or self.dtype]
            if self.density is None
            else flops * self.density / SPARSE_FLOPS
        )

    def plan(
        self,
        mode: str,
        demand: Demand,
        *,
        passes: int,
        seconds: float,
        message: int,
        columns: float,
        reserved: int = 0,
    ) -> Plan:
        """Fit a solver's passes into memory.

        Each pass multiplies the rows by about `columns` columns; `reserved` is held besides the passes.
        """
        slab, spare = self.slab_rows, self.memory - reserved
        wanted = min(slab, self.block_rows or demand.rows)
        read_bytes = max(8, self.row_bytes) * (3 if self.needs_decoding else 1)
        value_bytes = DOUBLE.itemsize if self.density is None else self.density * _SPARSE_VALUE_BYTES
        block_bytes = self.n_features * value_bytes + demand.per_row

        def size(window: int) -> float:
            return demand.held + window * read_bytes + min(window, wanted) * block_bytes

        window = max(wanted, int(_WINDOW_BYTES / max(8, self.row_bytes)) // wanted * wanted)
        window = min(-(-window // self.chunk_rows) * self.chunk_rows, max(slab, self.chunk_rows))
        shares = demand.held <= _THREAD_COPY_BYTES or self.density is not None
        fitting = int(min(spare / size(window), slab / window))
        # With fewer workers than threads, dense jobs would leave cores idle that BLAS can use.
        usable = fitting >= self.threads or self.density is not None
        workers = max(1, min(self.threads, fitting)) if shares and usable else 1
        least = wanted if self.block_rows else min(wanted, demand.least_rows)
        while window > least and size(window) > spare:
            smaller = max(least, window * 3 // 4)
            window = smaller - smaller % self.chunk_rows or (
                self.chunk_rows if window > self.chunk_rows else smaller
            )
        memory = reserved + int(workers * size(window)) + 1

        slab_bytes = slab * self.row_bytes
        cache = (
            int(min(slab_bytes + window * self.row_bytes, max(0, self.memory - memory)))
            if self.needs_decoding and passes > 1
            else 0
        )
        is_slow = self.needs_decoding or slab_bytes > self.page_cache
        slow_bytes = is_slow * (passes * slab_bytes - (passes - 1) * min(cache, slab_bytes))
        seconds += slow_bytes / SLOW_BYTES_PER_SECOND
        seconds += passes * (
            slab_bytes / CACHED_BYTES_PER_SECOND / self.threads + self.allreduce_seconds(message)
        )
        return Plan(mode, passes, seconds, message, memory, window, workers, cache, self.flops(columns))

    def flops(self, columns: float) -> float:
        return 2 * self.n_rows * self.n_features * (self.density or 1) * columns

    def allreduce_seconds(self, message: int) -> float:
        transfer = 2 * message * (1 - 1 / self.ranks) / NETWORK_BYTES_PER_SECOND
        return transfer + 2 * np.log2(self.ranks) * NETWORK_LATENCY

    def scan(self, per_row: int = 0, reserved: int = 0) -> Plan:
        """The plan of one light pass."""
        demand = Demand(self.rows_in(MIB // 2), 24 * self.n_features, per_row, least_rows=1)
        return self.plan("scan", demand, passes=1, seconds=0, message=0, columns=0, reserved=reserved)

    def fits(self, plan: Plan) -> bool:
        return plan.memory <= self.memory + 1

    def require_fit(self, plan: Plan, advice: str = "") -> None:
        needed = format_size(plan.memory)
        require(
            self.fits(plan),
            f"This job needs {needed} of memory per rank, and has {format_size(self.memory)}. "
            f"Give --memory {needed} or more, with fewer ranks per node if need be{advice}.",
        )


def product_type(stored: DType, values: float, precision: str) -> DType:
    """float32 only in large jobs, and only if it holds the stored values exactly."""
    return (
        SINGLE if precision == "auto" and values >= _LARGE_VALUES and np.can_cast(stored, SINGLE) else DOUBLE
    )
