"""How a rank gets all rows of its own columns: straight from the input, or by one exchange of pieces."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, Matrix, Span, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import NETWORK_BYTES_PER_SECOND, SLOW_BYTES_PER_SECOND, Plan, Workload
from mpipca.engine.runtime import Runtime
from mpipca.engine.spill import Spill
from mpipca.kernels.blocks import Block
from mpipca.kernels.coded import Coded
from mpipca.sources.stack import OPEN_FILES
from mpipca.units import MIB

_RUN_BYTES = 2**13  # of a row, for each system call
_WINDOW_BYTES = 16 * MIB
_PART = 16  # a window takes at most this part of the memory
_WINDOW_COPIES = 3  # as read, mended and centred, in float64 at the worst
_BACKLOG_BYTES = 4 * MIB
_BACKLOG_COPIES = 5  # queued, joined, cut, sent and received
_CODE = np.dtype(np.uint16)


@dataclass(frozen=True)
class Access:
    """The plan for reading a matrix by columns."""

    window: int  # columns that are read together
    is_direct: bool = True
    needs_decoding: bool = False
    held: int = 0  # bytes of exchanged values that stay in memory
    value_bytes: int = 4

    @classmethod
    def plain(cls, rows: Workload, value_bytes: int, chunk: int = 1) -> "Access":
        room = min(_WINDOW_BYTES, rows.memory // (_PART * rows.threads))
        fitting = min(_RUN_BYTES // value_bytes, room // (rows.n_rows * DOUBLE.itemsize // 2))
        return cls(max(1, fitting // chunk) * chunk, value_bytes=value_bytes)

    @classmethod
    def to(cls, data: Dataset, rows: Workload | None = None) -> "Access":
        """`rows` may plan with other resources than the job has."""
        source, rows, value_bytes = data.source, rows or data.workload, _exchanged_type(data).itemsize
        share = rows.n_rows * rows.per_rank(rows.n_features) * value_bytes
        held, chunk = share if share <= rows.memory // 2 else 0, source.chunk_columns
        if chunk and not data.preparation.of_whole_rows.changes_rows:
            is_small = chunk * rows.n_rows * DOUBLE.itemsize <= rows.memory // _PART
            is_decoded_once = chunk == 1 or (is_small and 2 * chunk <= rows.per_rank(rows.n_features))
            # Each window visits every file, so many files are better read once.
            if is_decoded_once and (source.files <= OPEN_FILES or (source.is_cheap and not held)):
                window = cls.plain(rows, value_bytes, chunk).window
                return cls(window, needs_decoding=not source.is_cheap, value_bytes=value_bytes)
        return cls(cls.plain(rows, value_bytes).window, False, held=held, value_bytes=value_bytes)

    def workload(self, rows: Workload) -> Workload:
        """That of the transposed matrix."""
        return Workload(
            n_rows=rows.n_features,
            n_features=rows.n_rows,
            ranks=rows.ranks,
            threads=rows.threads,
            memory=rows.memory,
            row_bytes=rows.n_rows * rows.dtype.itemsize,
            dtype=rows.dtype,
            chunk_rows=self.window,
            needs_decoding=self.needs_decoding,
            page_cache=rows.page_cache,
            block_rows=rows.block_rows,
            taken=self.held
            + rows.threads * _WINDOW_COPIES * DOUBLE.itemsize * rows.n_rows * self.window // 2,
        )

    def exchange(self, rows: Workload) -> Plan:
        """The plan of the pass that comes first. Direct access needs none."""
        if self.is_direct:
            return Plan("exchange", 0, 0, 0, 0, 0, 0, 0, 0)
        backlog = _BACKLOG_BYTES + rows.threads * rows.n_features * DOUBLE.itemsize
        plan = rows.scan(reserved=self.held + _BACKLOG_COPIES * backlog, column_bytes=0)
        rate = NETWORK_BYTES_PER_SECOND if self.held else SLOW_BYTES_PER_SECOND
        return plan.later(rows.slab_rows * rows.n_features * self.value_bytes / rate)


@dataclass(frozen=True)
class Columns:
    """The selected columns, after the steps that need whole rows."""

    read: Callable[[int, int], Matrix]
    own: Span | None  # if a rank can read no others


def open_columns(runtime: Runtime, data: Dataset, access: Access) -> Columns:
    """Collective."""
    source, everything = data.source, slice(0, data.source.n_rows)
    if access.is_direct:
        return Columns(lambda start, stop: source.read_columns(everything, slice(start, stop)), None)
    rows = data.prepared(data.preparation.of_whole_rows, allows_gaps=True).planned(access.exchange)
    dtype = _exchanged_type(data)
    table = source.read_compactly(0, 1).table if _keeps_codes(data) else None
    exchange = _Exchange(runtime, rows.workload, dtype, access.held)

    def values(block: Block) -> State:
        return {"values": block.uncentred() if table is None else block.values.codes}

    def read(start: int, stop: int) -> Matrix:
        found = exchange.spill.read(everything, slice(start - exchange.own[0], stop - exchange.own[0]))
        return found if table is None else Coded(found, table)

    rows.map(values, exchange, max(1, _BACKLOG_BYTES // (rows.workload.n_features * DOUBLE.itemsize)))
    return Columns(read, exchange.own)


class _Exchange:
    """Takes rows as an output would, and deals their pieces to the ranks that own those columns."""

    def __init__(self, runtime: Runtime, rows: Workload, dtype: DType, room: int) -> None:
        self._group = group = runtime.group
        self._edges = [rows.n_features * rank // group.size for rank in range(group.size + 1)]
        self.own = self._edges[group.rank], self._edges[group.rank + 1]
        self._backlog: list[tuple[Span, Array]] = []
        with group.together():
            self.spill = Spill(runtime, (rows.n_rows, self.own[1] - self.own[0]), dtype, room)

    @property
    def is_full(self) -> bool:
        return sum(values.nbytes for _, values in self._backlog) >= _BACKLOG_BYTES

    def write(self, span: Span, numbers: range | Array, results: State) -> None:
        self._backlog.append((span, np.asarray(results["values"], self.spill.dtype)))

    def drain(self) -> None:
        group, nothing = self._group, np.empty((0, self._edges[-1]), self.spill.dtype)
        spans = np.array([span for span, _ in self._backlog], np.int64)
        rows, self._backlog = np.concatenate([nothing, *(values for _, values in self._backlog)]), []
        all_spans = group.exchange([spans] * group.size)
        pieces = group.exchange(np.split(rows, self._edges[1:-1], axis=1))
        with group.together(), group.clock.phase("read"):
            for spans, piece in zip(all_spans, pieces, strict=True):
                for start, stop in spans.reshape(-1, 2).tolist():
                    own, piece = np.split(piece, [(stop - start) * self.spill.shape[1]])
                    self.spill.put(start, own.reshape(stop - start, self.spill.shape[1]))


def _keeps_codes(data: Dataset) -> bool:
    return (
        data.source.is_packed
        and data.source.files == 1
        and not data.preparation.blank.is_on
        and not data.preparation.of_whole_rows.computes_values
    )


def _exchanged_type(data: Dataset) -> DType:
    return (
        _CODE
        if _keeps_codes(data)
        else data.preparation.of_whole_rows.dtype(data.source.dtype).newbyteorder("=")
    )
