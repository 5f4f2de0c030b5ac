"""The memory plan and the cost model: pure functions of a job's shape and resources."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mpipca.arrays import DOUBLE, SINGLE, DType
from mpipca.engine.memory.ledger import Ledger
from mpipca.errors import InputError
from mpipca.units import MIB, MOST_BYTES, format_size, parse_size

# Rates of one core. Only their ratios decide anything.
FLOPS = {SINGLE: 100e9, DOUBLE: 50e9}
SPARSE_FLOPS = {SINGLE: 20e9, DOUBLE: 10e9}
_GENOTYPE_GAIN = 3.5  # of their tables over dense products
CACHED_BYTES_PER_SECOND = 8e9  # from the page cache
SLOW_BYTES_PER_SECOND = 0.4e9  # from a disk, or through a decompressor
NETWORK_BYTES_PER_SECOND = 2e9
NETWORK_LATENCY = 20e-6  # seconds

BLOCK_BYTES = 2 * MIB  # enough to repay Python's calls; kernels cut it into tiles for a core's own cache
_WINDOW_BYTES = 8 * MIB  # enough to repay a read's calls and a decoder's start
_DECODING_COPIES = 3  # of a window: as stored, decoded and prepared
_SPARSE_VALUE_BYTES = 32  # a value, its index, and the copies that shifting makes
_THREAD_COPY_BYTES = 64 * MIB  # a larger summary is shared by BLAS threads, not copied for each thread
COLUMN_BYTES = 64  # for each feature: its shift, factor and moments, and their temporaries
_LEARNED_COPIES = 4  # of what the steps learn: as sums, stored, masked and scaled
_SPARSE_LEARNED_COPIES = 3  # more for each thread, which corrects its sparse products with them

Cost = Callable[["Workload"], "Plan"]


@dataclass(frozen=True)
class Demand:
    """What one thread needs for a pass."""

    rows: int  # per block, at best
    held: int = 0  # bytes of its summary and of scratch that does not grow with the block
    per_row: int = 0  # bytes of scratch, besides the row itself
    least_rows: int = 16
    suits_blas: bool = True  # whether BLAS's threads could do the work of several workers
    is_thin: bool = False  # it only sums, or multiplies by a few columns, for which genotypes stay coded


@dataclass(frozen=True)
class Plan:
    """How a job would run on one rank: its passes, their time and message, and the bytes of memory."""

    mode: str
    passes: int
    seconds: float
    message: int
    memory: int  # per rank, without the cache
    window_rows: int  # that are read at once
    workers: int  # threads over blocks; with one, the threads are BLAS's
    worker_bytes: int  # for each one's summary
    cache: int
    reason: str = ""  # for choosing the mode
    smaller_mode: str = ""  # to suggest if this one does not fit
    iterates: bool = False  # to --tol, and so gives fewer digits than an exact mode
    caveat: str = ""
    split: str = "rows"
    read_ahead: int = 0  # bytes for rows that a solver fetches before it needs them
    has_bounds: bool = False  # its memory includes what spares k-means most of each row's search

    def plus_seconds(self, seconds: float) -> "Plan":
        return replace(self, seconds=self.seconds + seconds)

    def with_peak_memory(self, memory: int) -> "Plan":
        """The plan of a job that also needs so many bytes at some time outside its passes."""
        return replace(self, memory=max(self.memory, memory))

    def described(self, workload: "Workload") -> dict[str, Any]:
        """The plan as --dry-run reports it."""
        return {
            "n_samples": workload.n_rows,
            "n_features": workload.n_features,
            "ranks": workload.ranks,
            "threads": workload.threads,
            "precision": workload.dtype.name,
            "mode": self.mode,
            "split": self.split,
            "reason": self.reason,
            "passes": self.passes,
            "memory_per_rank_bytes": self.memory + self.cache,
            "message_bytes": self.message,
            "window_rows": self.window_rows,
        }


@dataclass(frozen=True)
class Workload:
    """The shape of the data and the resources for it: all that a plan depends on."""

    n_rows: int
    n_features: int
    ranks: int
    threads: int
    ledger: Ledger
    row_bytes: float  # of a row as it is read
    dtype: DType = DOUBLE  # of the products
    density: float | None = None
    chunk_rows: int = 1
    needs_decoding: bool = False
    page_cache: float = np.inf
    block_rows: int | None = None  # if the user set them
    feature_bytes: int = 0  # that the steps learn for each feature
    reads: float = 1  # a pass gets its rows in the time of so many plain reads
    genotype_rows: int = 0  # of a block, if the rows are genotypes whose thin products work on the codes

    @property
    def memory(self) -> int:
        return self.ledger.total

    def reserving(self, purpose: str, size: int) -> "Workload":
        """The workload whose plans leave so many bytes for something else."""
        return replace(self, ledger=self.ledger.reserving(purpose, size))

    def folded(self, width: int) -> "Workload":
        """The workload of sparse rows whose values are put into so many columns."""
        return replace(self, n_features=width, density=min(1, self.values_per_row / width))

    @property
    def slab_rows(self) -> int:
        """The most rows that a rank has."""
        return self.per_rank(self.n_rows)

    @property
    def slab_bytes(self) -> float:
        return self.slab_rows * self.row_bytes

    @property
    def values_per_row(self) -> float:
        return self.n_features * (1 if self.density is None else self.density)

    @property
    def read_seconds(self) -> float:
        """The time in which a rank reads its slab once, from the page cache."""
        return self.reads * self.slab_bytes / CACHED_BYTES_PER_SECOND / self.threads

    @property
    def is_read_slowly(self) -> bool:
        """Whether later passes, too, wait for a disk or a decoder."""
        return self.slab_bytes > (self.memory / 2 if self.needs_decoding else self.page_cache)

    @property
    def merge_levels(self) -> float:
        """The depth of a tree over the ranks."""
        return float(np.log2(self.ranks))

    @property
    def rows_read_together(self) -> int:
        return self.genotype_rows or self.chunk_rows

    def per_rank(self, rows: int) -> int:
        """The most that a rank gets of so many things."""
        return -(-rows // self.ranks)

    def rows_in(self, size: int, least: int = 16) -> int:
        """The rows of a block of about `size` bytes, a power of two. A sparse block is a whole window."""
        if self.density is not None:
            return max(least, int(2 * _WINDOW_BYTES / max(self.row_bytes, 16)))
        fitting = max(least, size // (self.n_features * self.dtype.itemsize))
        return 1 << (fitting.bit_length() - 1)

    def product_seconds(self, columns: float) -> float:
        """The time to multiply every row by this many columns."""
        rate = (FLOPS if self.density is None else SPARSE_FLOPS)[self.dtype]
        return 2 * self.slab_rows * self.values_per_row * columns / self.threads / rate

    def thin_product_seconds(self, columns: float) -> float:
        """The time to multiply every row by a few columns, for which genotypes stay coded."""
        return self.product_seconds(columns) / (_GENOTYPE_GAIN if self.genotype_rows else 1)

    def plan(
        self, mode: str, demand: Demand, *, seconds: float, message: int, passes: int = 1, reserved: int = 0
    ) -> Plan:
        """Fit a solver's passes into memory, and add their reads and messages to its `seconds` of computing.

        `message` is the bytes of a pass's Allreduce, and `reserved` those that the solver holds meanwhile.
        """
        copies = _LEARNED_COPIES + _SPARSE_LEARNED_COPIES * self.threads * (self.density is not None)
        held = reserved + self.ledger.taken + copies * self.feature_bytes * self.n_features
        window_rows, workers, worker_bytes = self._windows(demand, self.memory - held)
        memory = held + int(workers * worker_bytes) + 1
        cache = 0
        if self.needs_decoding and passes > 1:
            cache = int(min(self.slab_bytes + window_rows * self.row_bytes, max(0, self.memory - memory)))
        seconds += self._slow_read_seconds(passes, cache)
        seconds += passes * self.read_seconds
        seconds += passes * self.allreduce_seconds(message)
        return Plan(mode, passes, seconds, message, memory, window_rows, workers, demand.held, cache)

    def _slow_read_seconds(self, passes: int, cache: int) -> float:
        """The wait for a disk or a decoder in so many passes, if so many bytes stay in the cache."""
        is_on_disk = self.slab_bytes > self.page_cache
        if not (self.needs_decoding or is_on_disk):
            return 0
        read_again = (passes - 1) * max(0, self.slab_bytes - cache)
        decoders = 1 if is_on_disk else self.threads  # a disk is no faster for threads
        return (self.slab_bytes + read_again) / SLOW_BYTES_PER_SECOND / decoders

    def scan(self, per_row: int = 0, reserved: int = 0, column_bytes: int = COLUMN_BYTES) -> Plan:
        """The plan of one light pass, with scratch of so many bytes for each row and each column."""
        block_rows = self.rows_in(BLOCK_BYTES, least=1)
        demand = Demand(block_rows, column_bytes * self.n_features, per_row, least_rows=1)
        return self.plan("scan", demand, seconds=0, message=0, reserved=reserved)

    def fits(self, plan: Plan) -> bool:
        return plan.memory <= self.memory + 1

    def memory_needed(self, cost: Cost, memory: int) -> int:
        """The memory that the plan would take if the job had this much, and might fall back on float64."""
        given = replace(self, ledger=replace(self.ledger, total=memory))
        return max(cost(replace(given, dtype=dtype)).memory for dtype in {self.dtype, DOUBLE})

    def checked_plan(self, cost: Cost, later: Callable[[int], int] | None = None) -> Plan:
        """The plan that `cost` gives, if it fits. Otherwise a refusal names a --memory that is enough.

        `later` gives what later parts of the job would need, if it had some amount of memory.
        """
        plan = cost(self)
        if self.fits(plan):
            return plan
        enough, least = 0, plan.memory
        while enough + 1 < least <= MOST_BYTES:  # a plan spends a share of any further memory
            enough = parse_size(format_size(least))
            least = max(self.memory_needed(cost, enough), later(enough) if later else 0)
        needed = format_size(max(enough, least - 1))
        raise InputError(
            f"This job needs {needed} of memory per rank, and has {format_size(self.memory)}. "
            f"Give --memory {needed} or more, with fewer ranks per node if need be"
            + (f", or use --mode {plan.smaller_mode}." if plan.smaller_mode else ".")
        )

    def _windows(self, demand: Demand, room: int) -> tuple[int, int, float]:
        """The rows of a window, the number of workers, and each one's bytes. They fit `room` if any can."""
        block = min(self.slab_rows, self.block_rows or demand.rows)
        chunk = self.chunk_rows
        row_bytes = max(DOUBLE.itemsize, self.row_bytes)
        bytes_as_read = row_bytes * (_DECODING_COPIES if self.needs_decoding or self.genotype_rows else 1)
        stays_coded = self.genotype_rows and demand.is_thin
        value_bytes = DOUBLE.itemsize if self.density is None else _SPARSE_VALUE_BYTES
        bytes_in_block = (0 if stays_coded else self.values_per_row * value_bytes) + demand.per_row

        def worker_bytes(window: int) -> float:
            return demand.held + window * bytes_as_read + min(window, block) * bytes_in_block

        # The best window holds whole blocks, and then whole chunks.
        n_blocks = 1 if self.genotype_rows else max(1, int(_WINDOW_BYTES / row_bytes) // block)
        n_chunks = -(-n_blocks * block // chunk)
        window = min(n_chunks * chunk, max(self.slab_rows, chunk))

        # With fewer workers than threads, dense jobs would leave cores idle that BLAS can use.
        fitting = int(min(room / worker_bytes(window), self.slab_rows / window))
        is_crowded = fitting < self.threads or demand.held > _THREAD_COPY_BYTES
        suits_blas = self.density is None and demand.suits_blas and is_crowded and not stays_coded
        workers = 1 if suits_blas else max(1, min(self.threads, fitting))

        # If even one worker does not fit, its window shrinks: by whole chunks while it can.
        least = block if self.block_rows else min(block, demand.least_rows)
        while window > least and worker_bytes(window) > room:
            smaller = max(least, window * 3 // 4)
            window = max(chunk, smaller - smaller % chunk) if window > chunk else smaller
        return window, workers, worker_bytes(window)

    def allreduce_seconds(self, message: int) -> float:
        """The time of an Allreduce of so many bytes."""
        transfer = 2 * message * (1 - 1 / self.ranks) / NETWORK_BYTES_PER_SECOND
        return transfer + 2 * self.merge_levels * NETWORK_LATENCY
