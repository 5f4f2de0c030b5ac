"""How a rank gets all rows of its own columns: straight from the input, or by one exchange of pieces."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from mpipca.arrays import DOUBLE, Array, DType, Matrix, Span, State
from mpipca.engine.dataset import Dataset
from mpipca.engine.plan import NETWORK_BYTES_PER_SECOND, SLOW_BYTES_PER_SECOND, Plan, Workload
from mpipca.engine.precision import EXACT
from mpipca.engine.runtime import Runtime
from mpipca.engine.spill import Spill
from mpipca.kernels.blocks.base import Block
from mpipca.kernels.values.genotypes import PER_BYTE, bytes_for
from mpipca.preparation.steps.selecting import Select
from mpipca.sources.views.stack import OPEN_FILES
from mpipca.units import MIB

READS = 4  # gathering and centring the columns costs a pass as much as reading them so often
_CODED_READS = 16  # if they must also be unpacked
_RUN_BYTES = 2**13 - 64  # of a row, for each system call. At a power of two, rows would evict each other
_WINDOW_BYTES = 16 * MIB  # at most, of the columns that a thread holds at once
_WINDOW_COPIES = 3  # as read, mended and centred, in float64 at the worst
_BACKLOG_BYTES = 4 * MIB  # of rows that wait for an exchange, which bounds its messages
_BACKLOG_COPIES = 5  # queued, joined, cut, sent and received
_GENOTYPE_BYTES = 8 * MIB  # of a window, whose second product finds it in the shared cache
_GENOTYPE_COLUMNS = 512, 8192  # of a window: enough to repay a sweep over the people's sums
_CODE = np.dtype(np.uint16)


@dataclass(frozen=True)
class ColumnAccess:
    """The plan for reading a matrix by columns: directly from the input, or after an exchange of pieces."""

    window: int  # columns that are read together
    value_bytes: int
    is_direct: bool = True
    needs_decoding: bool = False
    held: int = 0  # bytes of exchanged values that stay in memory; with 0, they go to a temporary file

    @classmethod
    def to(cls, data: Dataset, rows: Workload) -> "ColumnAccess":
        """The access to a dataset. `rows` is its workload, perhaps with other resources than the job has."""
        layout = data.source.layout
        whole_row_steps = data.preparation.of_whole_rows
        value_bytes = _exchanged_type(data).itemsize
        if rows.genotype_rows:
            return cls(
                int(np.clip(_GENOTYPE_BYTES // bytes_for(rows.n_rows), *_GENOTYPE_COLUMNS)), value_bytes
            )

        room = rows.ledger.allowance("column windows")
        window_bytes = min(_WINDOW_BYTES, room // rows.threads)
        window = max(1, min(_RUN_BYTES // value_bytes, window_bytes // _column_bytes(rows)))
        if layout.genotype_rows and not whole_row_steps.decodes:
            return cls(window, value_bytes)

        own_columns = rows.per_rank(rows.n_features)
        own_bytes = rows.n_rows * own_columns * value_bytes
        held = own_bytes if own_bytes <= rows.ledger.allowance("exchanged columns") else 0
        chunk = layout.chunk_columns
        if chunk and not whole_row_steps.changes_rows:
            is_chunk_small = chunk * rows.n_rows * DOUBLE.itemsize <= room
            is_decoded_once = chunk == 1 or (is_chunk_small and 2 * chunk <= own_columns)
            # Each window visits every file, so many files are better read once.
            suits_files = layout.files <= OPEN_FILES or (layout.is_cheap and not held)
            if is_decoded_once and suits_files:
                return cls(max(1, window // chunk) * chunk, value_bytes, needs_decoding=not layout.is_cheap)
        return cls(window, value_bytes, is_direct=False, held=held)

    def workload(self, rows: Workload) -> Workload:
        """The workload with rows and features exchanged."""
        transposed = replace(
            rows.reserving("exchanged columns", self.held),
            n_rows=rows.n_features,
            n_features=rows.n_rows,
            density=None,
            feature_bytes=0,
            needs_decoding=self.needs_decoding,
        )
        window = min(self.window, rows.n_features)
        if rows.genotype_rows:
            return replace(transposed, row_bytes=rows.n_rows / PER_BYTE, chunk_rows=1, genotype_rows=window)
        window_bytes = rows.threads * _WINDOW_COPIES * _column_bytes(rows) * self.window
        return replace(
            transposed.reserving("column windows", window_bytes),
            row_bytes=rows.n_rows * rows.dtype.itemsize,
            chunk_rows=window,
            reads=_CODED_READS if self.value_bytes == _CODE.itemsize else READS,
        )

    def exchange(self, rows: Workload) -> Plan:
        """The plan of the pass that exchanges the pieces. Under direct access it costs nothing."""
        if self.is_direct:
            return Plan("exchange", 0, 0, 0, 0, 0, 0, 0, 0)
        backlog = _BACKLOG_BYTES + rows.threads * rows.n_features * DOUBLE.itemsize
        reserved = self.held + _BACKLOG_COPIES * backlog
        plan = replace(rows, feature_bytes=0).scan(reserved=reserved, column_bytes=0)
        rate = NETWORK_BYTES_PER_SECOND if self.held else SLOW_BYTES_PER_SECOND
        return plan.plus_seconds(rows.slab_rows * rows.n_features * self.value_bytes / rate)


@dataclass(frozen=True)
class ColumnReader:
    """Reads ranges of the selected columns (kept rows, columns), after the steps that need whole rows."""

    read: Callable[[slice], Matrix]
    kept: Array  # the numbers of the rows that those steps leave
    own: Span | None = None  # if a rank can read no others


def open_columns(data: Dataset, access: ColumnAccess) -> ColumnReader:
    """Collective: the reader of a dataset's columns, after the exchange if the access needs one."""
    source = data.source
    runtime = data._runtime
    everything = slice(0, data.source.n_rows)
    if access.is_direct:
        index = data.preparation[Select].index

        def read_directly(columns: slice) -> Matrix:
            return source.read(everything, columns if index is None else index[columns])

        return ColumnReader(read_directly, np.arange(source.n_rows))
    rows = data.in_precision(EXACT).with_preparation(data.preparation.of_whole_rows).planned(access.exchange)
    coded = source.read(slice(0, 1)) if _keeps_codes(data) else None
    exchange = _Exchange(runtime, rows.workload, _exchanged_type(data), access.held)

    def values(block: Block) -> State:
        return {"values": block.uncentred() if coded is None else block.values.codes.view(_CODE)}

    def read(columns: slice) -> Matrix:
        first = exchange.own[0]
        found = exchange.spill.read(everything, slice(columns.start - first, columns.stop - first))
        return found if coded is None else coded.with_codes(found.view(coded.codes.dtype))

    rows.map(values, exchange, max(1, _BACKLOG_BYTES // (rows.workload.n_features * DOUBLE.itemsize)))
    runtime.cache.clear("decoded rows")
    return ColumnReader(read, np.flatnonzero(runtime.group.max(exchange.is_kept)), exchange.own)


class _Exchange:
    """A `Writer` that deals the pieces of each row to the ranks that own those columns."""

    def __init__(self, runtime: Runtime, rows: Workload, dtype: DType, room: int) -> None:
        self._group = group = runtime.group
        self._edges = [rows.n_features * rank // group.size for rank in range(group.size + 1)]
        self.own = self._edges[group.rank], self._edges[group.rank + 1]
        self.is_kept = np.zeros(rows.n_rows, np.uint8)
        self._backlog: list[tuple[Span, Array]] = []
        with group.together():
            self.spill = Spill(runtime, (rows.n_rows, self.own[1] - self.own[0]), dtype, room)

    @property
    def is_full(self) -> bool:
        return sum(values.nbytes for _, values in self._backlog) >= _BACKLOG_BYTES

    def write(self, span: Span, numbers: range | Array, results: State) -> None:
        """Queue the rows of a span. Those that a step has dropped keep their places, as zeros."""
        start, stop = span
        self.is_kept[numbers] = 1
        values = results.get("values", np.zeros(1))
        if len(numbers) < stop - start:
            with_dropped = np.zeros((stop - start, self._edges[-1]))
            with_dropped[np.subtract(numbers, start)] = values
            values = with_dropped
        self._backlog.append((span, np.asarray(values, self.spill.dtype)))

    def drain(self) -> None:
        """Collective: send each rank its columns of the queued rows, and keep what the others send."""
        group = self._group
        own_spans = np.array([span for span, _ in self._backlog], np.int64)
        no_rows = np.empty((0, self._edges[-1]), self.spill.dtype)
        rows = np.concatenate([no_rows, *(values for _, values in self._backlog)])
        self._backlog = []
        spans_by_rank = group.exchange([own_spans] * group.size)
        values_by_rank = group.exchange(np.split(rows, self._edges[1:-1], axis=1))
        width = self.spill.shape[1]
        with group.together(), group.clock.phase("read"):
            for spans, values in zip(spans_by_rank, values_by_rank, strict=True):
                taken = 0
                for start, stop in spans.reshape(-1, 2).tolist():
                    size = (stop - start) * width
                    self.spill.put(start, values[taken : taken + size].reshape(stop - start, width))
                    taken += size


def _column_bytes(rows: Workload) -> int:
    return rows.n_rows * DOUBLE.itemsize // 2 + rows.feature_bytes


def _keeps_codes(data: Dataset) -> bool:
    """Whether packed values can be exchanged as their 16-bit codes."""
    layout, steps = data.source.layout, data.preparation.of_whole_rows
    return layout.is_packed and layout.files == 1 and steps.dtype(_CODE) == _CODE


def _exchanged_type(data: Dataset) -> DType:
    if _keeps_codes(data):
        return _CODE
    return data.preparation.of_whole_rows.dtype(data.source.dtype).newbyteorder("=")
